#pragma once

#include <libssh/libssh.h>

#include "launcher/transport/route.hpp"

namespace hvdrun {

/// What the known_hosts files say about one host. libssh reads only one of the user's files, and ignores @revoked and
/// @cert-authority, so they are read here.
struct KnownHostKeys {
  struct Key {
    std::string type;
    std::string base64;
    std::string place;
  };
  std::vector<Key> keys;
  std::vector<Key> revoked;
  bool has_authority = false;
};

/// Before the key exchange; it also makes libssh ask for a kind of key that is on record. Throws LoginError.
KnownHostKeys look_up_host_keys(ssh_session session, const Route& route);

/// After it: applies the route's policy, and records a new key. Throws LoginError.
void verify_host_key(ssh_session session, const Route& route, const KnownHostKeys& known);

}  // namespace hvdrun
