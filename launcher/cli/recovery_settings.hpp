#pragma once

#include <string>
#include <vector>

#include "common/environment.hpp"
#include "launcher/cli/option_values.hpp"
#include "launcher/recovery_rules.hpp"

namespace hvdrun {

/// Numbers of ranks that the flags leave open are 0. Throws UsageError.
RecoveryRules read_recovery_rules(OptionValues values, const Environment& inherited,
                                  std::vector<std::string>& warnings);

}  // namespace hvdrun
