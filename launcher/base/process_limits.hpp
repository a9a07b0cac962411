#pragma once

#include <cstdint>
#include <vector>

namespace hvdrun {

/// What `umask` and `ulimit` have set in the user's shell.
struct ProcessLimits {
  std::uint32_t umask = 022;
  std::vector<std::uint64_t> soft_limits;  ///< In the order of os/resource_limits.cpp.
};

}  // namespace hvdrun
