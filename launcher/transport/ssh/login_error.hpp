#pragma once

#include <stdexcept>
#include <string>

#include "launcher/base/link_failure.hpp"

namespace hvdrun {

/// Carries a LinkFailure out of the blocking steps of a login.
class LoginError : public std::runtime_error {
 public:
  explicit LoginError(const std::string& cause, bool may_pass = false) : runtime_error(cause), may_pass_(may_pass) {}
  LinkFailure failure() const { return {what(), may_pass_}; }

 private:
  bool may_pass_;
};

}  // namespace hvdrun
