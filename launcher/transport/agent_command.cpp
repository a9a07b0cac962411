#include "launcher/transport/agent_command.hpp"

#include <fmt/core.h>

#include <csignal>

#include "common/shell_words.hpp"
#include "launcher/os/system.hpp"
#include "launcher/transport/srun_command.hpp"
#include "launcher/transport/ssh/ssh_client.hpp"
#include "launcher/wire/greeting.hpp"

namespace hvdrun {
namespace {

std::vector<std::string> login_command(std::vector<std::string> command, const LoginOptions& options,
                                       const Host& host) {
  if (is_named_ssh(command)) {
    const auto port = host.port ? host.port : options.port;
    if (port) command.insert(command.end(), {"-p", std::to_string(*port)});
    if (!options.identity_file.empty()) command.insert(command.end(), {"-i", options.identity_file});
    if (options.host_key_policy) command.insert(command.end(), {"-o", openssh_option(*options.host_key_policy)});
  }
  command.insert(command.end(), options.ssh_arguments.begin(), options.ssh_arguments.end());
  command.push_back(host.user.empty() ? host.name : host.user + "@" + host.name);
  return command;
}

}  // namespace

std::string local_agent_path() { return program_directory() + "/hvd-agent"; }

std::string remote_agent_path(const LoginOptions& options) {
  return options.agent_path.empty() ? local_agent_path() : options.agent_path;
}

AgentCommand agent_command(const LoginOptions& options, bool has_login_shell) {
  const std::string path = remote_agent_path(options);
  const bool is_plain = is_plain_word(path) && !path.starts_with('-');
  const std::string word = path.starts_with("~/") ? "\"$HOME\"" + shell_word(path.substr(1))
                                                  : shell_word(path.starts_with('-') ? "./" + path : path);
  if (!options.agent_path.empty()) {
    return is_plain ? AgentCommand{path, ""} : AgentCommand{kPosixShell, fmt::format("exec {}\n", word)};
  }
  // This line means the same to sh, csh and fish, and spares an installed agent the start of a second shell.
  if (is_plain && has_login_shell) {
    return {fmt::format("test -x {0} && exec {0}; echo {1} missing; exec {2}", path, wire::kSetupMarker, kPosixShell)};
  }
  return {kPosixShell,
          fmt::format("test -x {0} && echo {1} found && exec {0}; echo {1} missing\n", word, wire::kSetupMarker)};
}

SpawnRequest rsh_request(const LoginOptions& options, const Host& host) {
  SpawnRequest request{.command = login_command(options.rsh, options, host),
                       .environment = read_environment(),
                       .parent_death_signal = SIGTERM};
  request.command.push_back(agent_command(options, false).line);
  request.environment["SSH_ASKPASS_REQUIRE"] = "never";
  if (host.port) request.environment["HVD_RSH_PORT"] = std::to_string(*host.port);
  if (!options.identity_file.empty()) request.environment["HVD_RSH_IDENTITY_FILE"] = options.identity_file;
  return request;
}

std::string trial_command(const LoginOptions& options, const Host& host, const std::string& remote_command) {
  if (is_for_srun(options, host))
    return shell_line({"srun", "-N1", "-n1", "--overlap", "-w", host.name, "sh", "-c", remote_command});
  std::vector<std::string> command =
      login_command(options.rsh.empty() ? std::vector<std::string>{"ssh"} : options.rsh, options, host);
  command.push_back(remote_command);
  return shell_line(command);
}

}  // namespace hvdrun
