#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "launcher/hosts/host.hpp"
#include "launcher/link_failure.hpp"
#include "launcher/login_options.hpp"
#include "launcher/transport/ssh_config.hpp"

namespace hvdrun {

/// Carries a LinkFailure out of the blocking steps of a login.
class LoginError : public std::runtime_error {
 public:
  explicit LoginError(const std::string& cause, bool may_pass = false) : runtime_error(cause), may_pass_(may_pass) {}
  LinkFailure failure() const { return {what(), may_pass_}; }

 private:
  bool may_pass_;
};

/// The way to one host.
struct Route {
  bool local = false;
  SshSettings ssh;
  HostKeyPolicy host_key_policy = HostKeyPolicy::accept_new;
  std::vector<std::string> proxy;      ///< A command whose stdin and stdout lead to the host's sshd.
  std::vector<std::string> addresses;  ///< Numeric; for SSH without a proxy.
};

/// What all routes of a job share. Read-only once built, so any thread can use it.
class RoutePlanner {
 public:
  explicit RoutePlanner(LoginOptions options);

  const LoginOptions& options() const { return options_; }

  /// Blocks on name look-ups and `Match exec`. Throws LoginError.
  Route plan(const Host& host) const;

 private:
  bool is_own_address(const std::vector<std::string>& addresses) const;

  LoginOptions options_;
  Account account_;
  SshConfig config_;
  std::vector<std::string> own_addresses_;
};

}  // namespace hvdrun
