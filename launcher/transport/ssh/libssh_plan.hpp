// libssh logs in several times faster than OpenSSH's client, but knows only a part of its settings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/transport/ssh/host_keys.hpp"
#include "launcher/transport/ssh/ssh_settings.hpp"

namespace hvdrun {

/// What a login through libssh needs from the files of this machine.
struct LibsshPlan {
  std::vector<std::string> key_files;  ///< Those that exist.
  std::string agent_socket;            ///< Empty if ssh-agent is not to be asked.
  KnownHostKeys host_keys;
  HostKeyPolicy host_key_policy = HostKeyPolicy::accept_new;
};

/// Nothing if the login is better left to OpenSSH's client. Blocks on files. Throws LoginError only without a client.
std::optional<LibsshPlan> plan_libssh_login(const SshSettings& settings, const LoginOptions& options,
                                            const std::string& home, bool has_client);

}  // namespace hvdrun
