#pragma once

#include "launcher/cli/settings.hpp"

namespace hvdrun {

/// Sets the starter and what follows from it, once the controller, the binding, `mpi` and `recovery` are set.
void choose_starter(const OptionValues& values, const Environment& inherited, Settings& settings);

}  // namespace hvdrun
