// Why a login failed, in the same words whether libssh or OpenSSH's client tried it.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "launcher/base/link_failure.hpp"
#include "launcher/transport/ssh/ssh_settings.hpp"

namespace hvdrun {

/// Carries a LinkFailure out of the blocking steps of a login.
class LoginError : public std::runtime_error {
 public:
  explicit LoginError(const std::string& cause, bool is_transient = false)
      : runtime_error(cause), is_transient_(is_transient) {}
  LinkFailure failure() const { return {what(), is_transient_}; }

 private:
  bool is_transient_;
};

/// ssh's exit status for a failure of its own.
inline constexpr int kSshFailed = 255;

/// `place` is FILE:LINE, and `name` is the host as known_hosts spells it.
std::string changed_key_cause(std::string_view place, std::string_view name);
std::string revoked_key_cause(std::string_view place);
std::string unknown_key_cause();
std::string authentication_cause(std::string_view user, std::string_view detail);
std::string no_answer_cause(std::string_view address, int port);

/// Under StrictHostKeyChecking=no, ssh only warns of a revoked key, and goes on.
bool warns_of_revoked_key(std::string_view errors);

/// From what ssh wrote to stderr before it failed.
LinkFailure explain_ssh_failure(std::string_view errors, const SshSettings& settings);

}  // namespace hvdrun
