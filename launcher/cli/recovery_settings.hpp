#pragma once

#include <string>
#include <vector>

#include "common/environment.hpp"
#include "launcher/base/recovery_rules.hpp"
#include "launcher/cli/option_values.hpp"

namespace hvdrun {

/// Numbers of ranks that the flags leave open are 0. Throws UsageError.
RecoveryRules read_recovery_rules(OptionValues values, const Environment& inherited,
                                  std::vector<std::string>& warnings);

}  // namespace hvdrun
