#pragma once

#include <string_view>

#include "launcher/cli/settings.hpp"

namespace hvdrun {

/// Reads the flags that hvdrun shares with torchrun, once `settings` has the command and the workers' variables. Throws
/// UsageError.
void read_torchrun_flags(const OptionValues& values, Settings& settings);

/// Throws UsageError, which says what to write instead, if it is one of torchrun's other flags.
void refuse_torchrun_flag(std::string_view flag);

}  // namespace hvdrun
