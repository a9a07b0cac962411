#pragma once

#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/base/login_options.hpp"
#include "launcher/hosts/host.hpp"
#include "launcher/os/spawn.hpp"
#include "launcher/os/system.hpp"
#include "launcher/transport/ssh/libssh_plan.hpp"
#include "launcher/transport/ssh/ssh_client.hpp"

namespace hvdrun {

/// How to reach one host. Unless it is local, it has `libssh`, `command` or both.
struct Route {
  bool local = false;
  SshSettings ssh;                     ///< Empty if a command other than OpenSSH's client could not tell.
  std::vector<std::string> addresses;  ///< Numeric. Empty behind a proxy.
  std::optional<LibsshPlan> libssh;
  /// OpenSSH's client, or --rsh. It is also tried if libssh connects but cannot log in.
  std::optional<SpawnRequest> command;
};

/// What all routes of a job share. Thread-safe.
class RoutePlanner : NonMovable {
 public:
  explicit RoutePlanner(LoginOptions options);

  const LoginOptions& options() const { return options_; }

  /// Blocks on `ssh -G`, DNS and files. Throws LoginError and std::system_error.
  Route plan(Host host, CommandRunner& runner) const;

 private:
  /// Created on first use, since a job on localhost needs none.
  const SshClient& client() const;
  SshSettings read_settings(const Host& host, CommandRunner& runner) const;
  /// For a name that leads to this machine: whether its port and user leave no doubt that this account is meant.
  bool is_usual_login(const std::string& name, const SshSettings& ssh) const;
  /// For such a name: whether ssh would end up on another machine or account.
  bool is_tunnel(const std::string& name, const Route& route) const;

  LoginOptions options_;
  Account account_;
  std::vector<std::string> own_addresses_;
  mutable std::once_flag client_made_;
  mutable std::optional<SshClient> client_;
  mutable std::future<void> crypto_loaded_;
};

}  // namespace hvdrun
