// The command lines of OpenSSH's client: the `ssh` on the PATH, or an --rsh command of that name.
#pragma once

#include <string>
#include <vector>

#include "launcher/base/login_options.hpp"
#include "launcher/hosts/host.hpp"
#include "launcher/os/spawn.hpp"
#include "launcher/transport/ssh/ssh_reader.hpp"

namespace hvdrun {

bool is_named_ssh(const std::vector<std::string>& command);

/// Thread-safe. All but the accessors block, and throw LoginError or std::system_error.
class SshClient : NonMovable {
 public:
  /// `remote_command` is what every login runs.
  SshClient(const LoginOptions& options, std::string home, std::string remote_command);

  bool exists() const { return exists_; }
  /// False for a site's wrapper, which may do anything before or in place of OpenSSH.
  bool is_openssh() const { return is_openssh_; }

  /// The host's port is taken as it is; the caller has applied -p. `jumps` are the jump hosts before it.
  SshSettings read(const Host& host, CommandRunner& runner, const std::string& jumps = "") const;

  /// The command that logs in, without a prompt, and runs the remote command with its stdin and stdout undisturbed.
  /// `settings` is what read() gave, or empty.
  SpawnRequest request(const Host& host, const SshSettings& settings, bool has_several_addresses,
                       CommandRunner& runner) const;

 private:
  using Words = std::vector<std::string>;

  /// All that read() and the login have in common.
  Words base_command(const Host& host, const std::string& jumps, const Words& overrides) const;
  Words login_overrides(const SshSettings& settings) const;
  /// Options that take the login through its jump host. `depth` counts the hosts behind it.
  Words jump_options(const SshSettings& settings, int depth, Environment& environment, CommandRunner& runner) const;

  LoginOptions options_;
  std::string home_;
  std::string remote_command_;
  Words program_;
  bool exists_ = false;
  bool is_openssh_ = false;
  mutable SshReader reader_;
};

}  // namespace hvdrun
