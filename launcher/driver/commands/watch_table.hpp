#pragma once

#include <string>

#include "launcher/driver/commands/job_status.hpp"

namespace hvdrun {

/// The table of --status --watch, in at most this many lines, or 8 if that is more. Outliers come first. The other
/// ranks get a row each if there is room, or else each host does, or else several hosts share one. Where the columns
/// are too few, what a row waits in goes below it.
std::string watch_table(const JobStatus& job, int lines, int columns);

}  // namespace hvdrun
