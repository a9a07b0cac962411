// The command lines that start an agent. The job's arguments and environment variables are never on them.
#pragma once

#include <string>
#include <vector>

#include "launcher/base/login_options.hpp"
#include "launcher/hosts/host.hpp"
#include "launcher/os/spawn.hpp"

namespace hvdrun {

/// One word, which means the same to every login shell and to no shell at all. A path that would need quoting goes
/// to /bin/sh through stdin instead, as `script`.
struct AgentCommand {
  std::string word;
  std::string script;
};

/// Beside the running program.
std::string local_agent_path();
std::string remote_agent_path(const LoginOptions& options);
AgentCommand agent_command(const std::string& path);

/// `COMMAND [USER@]HOST WORD`, for an --rsh command other than ssh. It gets the host's port and the key in its
/// environment.
SpawnRequest rsh_request(const LoginOptions& options, const Host& host);

/// What a user would type to run `remote_command` on the host.
std::string trial_command(const LoginOptions& options, const Host& host, const std::string& remote_command);

}  // namespace hvdrun
