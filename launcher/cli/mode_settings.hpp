#pragma once

#include "launcher/cli/settings.hpp"

namespace hvdrun {

/// Reads what hvdrun is to do, and the flags that go with only some modes. Throws UsageError.
void read_mode(const CommandLine& line, Settings& settings);

}  // namespace hvdrun
