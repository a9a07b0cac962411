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
  bool is_last_resort = false;  ///< There is no OpenSSH to leave a doubtful case to.
};

/// The first keyword that is unknown here, or whose value would make OpenSSH do what libssh does not.
std::optional<std::string> setting_beyond_libssh(const SshSettings& settings);

/// Nothing if the login is for OpenSSH's client. Blocks on files.
std::optional<LibsshPlan> plan_libssh_login(const SshSettings& settings, const LoginOptions& options,
                                            const std::string& home);

/// For a machine without that client. Blocks on files. Throws LoginError.
LibsshPlan plan_last_resort(const SshSettings& settings, const LoginOptions& options, const std::string& home);

}  // namespace hvdrun
