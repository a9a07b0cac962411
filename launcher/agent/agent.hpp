#pragma once

#include "launcher/agent/job_directories.hpp"

namespace hvdrun {

/// Serves the driver on stdin and stdout until the job has ended here, and then ends the process: threads that are
/// stuck on a file system, and PMIx's own, still refer to the agent's state.
[[noreturn]] void run_agent(const JobDirectories& directories, UniqueFd guardian_pipe);

}  // namespace hvdrun
