#pragma once

#include <string>
#include <vector>

#include "launcher/transport/ssh/ssh_settings.hpp"

namespace hvdrun {

struct HostKey {
  std::string type;
  std::string base64;
  std::string place;  ///< FILE:LINE, if it is on record.
};

/// What the known_hosts files say about one host. libssh reads only one of the user's files, and ignores @revoked and
/// @cert-authority, so they are read here.
struct KnownHostKeys {
  std::string name;  ///< As known_hosts spells it.
  std::string file_for_new_keys;
  bool hashes_new_names = false;
  std::vector<HostKey> keys;
  /// If there are no others: those of the name without its port, which can confirm a key but not refute one.
  std::vector<HostKey> keys_without_port;
  std::vector<HostKey> revoked;  ///< Whichever hosts their lines name.
  bool has_authority = false;
};

KnownHostKeys look_up_host_keys(const SshSettings& settings, const std::vector<std::string>& user_files,
                                const std::vector<std::string>& global_files);

/// Throws LoginError unless the policy accepts the key that the host has shown. Records a new key under accept-new.
void check_host_key(const HostKey& shown, const KnownHostKeys& known, HostKeyPolicy policy);

/// Adds the line feed that a file may lack at its end. OpenSSH 9.2 would join a new key to that line, and spoil both.
void end_last_line(const std::string& path);

}  // namespace hvdrun
