#pragma once

#include <functional>

#include "launcher/agent/job_directories.hpp"

namespace hvdrun {

/// The agent's main function, which does not return. `lifeline` has a byte for each warning signal that the guardian
/// gets, and reaches its end when the guardian dies.
using GuardedMain = std::function<void(const JobDirectories& directories, UniqueFd guardian_pipe)>;

/// Runs `agent` in a child process, and stays behind as its guardian: however the agent ends, the guardian kills what
/// is left of the job and removes its files. Returns the agent's exit status, or dies of the agent's signal.
///
/// The guardian overwrites `own_name`, the process's argv[0], so that `pkill hvd-agent` spares it.
int run_under_guardian(char* own_name, const GuardedMain& agent);

}  // namespace hvdrun
