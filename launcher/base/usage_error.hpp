#pragma once

#include <stdexcept>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// A bad flag, host list or config file. The message says what, where, and what to do.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// For a whole command that came as one word.
inline constexpr const char* kQuotedCommandAdvice =
    "hvdrun runs no shell: leave out the quotes around the command, or write sh -c 'COMMAND'";

}  // namespace hvdrun
