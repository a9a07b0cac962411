// --status, --watch and --stacks, which ask running jobs. All throw JobUnavailable.
#pragma once

#include <string>
#include <vector>

#include "launcher/driver/commands/find_job.hpp"

namespace hvdrun {

/// The ranks of one job, or a list of several.
std::string ask_for_status(const std::vector<RunningJob>& jobs, bool json);
/// Until they have all ended. Returns hvdrun's exit status.
int watch_status(std::vector<RunningJob> jobs, const RecordPlaces& places);
/// Refuses several jobs.
std::string ask_for_stacks(const std::vector<RunningJob>& jobs);

}  // namespace hvdrun
