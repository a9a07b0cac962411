#pragma once

#include <string>
#include <vector>

#include "common/environment.hpp"
#include "launcher/base/timeouts.hpp"
#include "launcher/cli/option_values.hpp"

namespace hvdrun {

/// From the flags, or else their environment variables, where `assigned` overrides `inherited`. Throws UsageError.
Timeouts read_limits(OptionValues values, const Environment& inherited, const Environment& assigned,
                     std::vector<std::string>& warnings);

}  // namespace hvdrun
