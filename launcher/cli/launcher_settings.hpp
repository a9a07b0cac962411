#pragma once

#include "launcher/cli/settings.hpp"

namespace hvdrun {

/// Sets the launcher and the settings that follow from it, once the mode, the login, the controller, the binding, `mpi`
/// and `recovery` are set. If hvdrun starts the ranks, `values` gains the flags that stand for arguments of mpirun.
void choose_launcher(OptionValues& values, const Environment& inherited, Settings& settings);

}  // namespace hvdrun
