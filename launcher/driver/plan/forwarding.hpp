// Which of the driver's variables reach the workers.
#pragma once

#include "launcher/cli/settings.hpp"

namespace hvdrun {

/// Fills `forwarded`, `assigned` and `excluded`.
void choose_variables(const Settings& settings, const Environment& inherited, wire::JobSetup& setup);

}  // namespace hvdrun
