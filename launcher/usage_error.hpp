#pragma once

#include <stdexcept>

#include "launcher/namespace.hpp"

namespace hvdrun {

/// A bad flag, host list or config file. The message says what, where, and what to do.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace hvdrun
