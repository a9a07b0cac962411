// Running a program to its end. Each call has an event loop of its own, so none may exist yet.
#pragma once

#include <optional>

#include "launcher/os/child_reaper.hpp"

namespace hvdrun {

/// The command's stdout. Nothing if it cannot be run, fails, or takes longer than the limit.
std::optional<std::string> output_of(const std::vector<std::string>& command, const Environment& environment,
                                     double limit_seconds);

/// Runs the command on this process's streams, and passes signals on to it. Throws std::system_error.
ExitStatus run_in_place(const std::vector<std::string>& command, const Environment& environment);

}  // namespace hvdrun
