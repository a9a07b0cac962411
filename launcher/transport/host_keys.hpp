#pragma once

#include <libssh/libssh.h>

#include "launcher/transport/route.hpp"

namespace hvdrun {

/// Before the key exchange: lets libssh ask for a kind of key that is already known.
void name_known_hosts(ssh_session session, const Route& route);

/// After it: applies the route's policy, and records a new key. Throws LoginError.
/// libssh ignores @revoked and @cert-authority, so those lines are read here.
void verify_host_key(ssh_session session, const Route& route);

}  // namespace hvdrun
