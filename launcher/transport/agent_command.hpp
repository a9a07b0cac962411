// The command lines that start an agent. The job's arguments and environment variables are never on them.
#pragma once

#include <string>
#include <vector>

#include "launcher/base/login_options.hpp"
#include "launcher/hosts/host.hpp"
#include "launcher/os/spawn.hpp"

namespace hvdrun {

/// What to run on a host, and what to write to its stdin first.
struct AgentCommand {
  std::string line;
  std::string script;
};

/// Beside the running program.
std::string local_agent_path();
std::string remote_agent_path(const LoginOptions& options);

/// Runs the agent of --agent-path, or else the one at the same path as here. Where that one is missing, it prints the
/// setup line "missing", and leaves /bin/sh reading stdin. Without a login shell the line is one word, and the setup
/// line "found" comes before that agent starts. A path that would need quoting goes to /bin/sh through stdin.
AgentCommand agent_command(const LoginOptions& options, bool has_login_shell);
inline constexpr const char* kPosixShell = "/bin/sh";

/// `COMMAND [USER@]HOST WORD`, for an --rsh command other than ssh. It gets the host's port and the key in its
/// environment.
SpawnRequest rsh_request(const LoginOptions& options, const Host& host);

/// What a user would type to run `remote_command` on the host.
std::string trial_command(const LoginOptions& options, const Host& host, const std::string& remote_command);

}  // namespace hvdrun
