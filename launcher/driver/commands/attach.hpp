// --attach and --stop. Both return hvdrun's exit status, and throw JobUnavailable.
#pragma once

#include "launcher/driver/commands/find_job.hpp"

namespace hvdrun {

/// Follows the record's files, so the job does not notice its readers, however many or slow they are.
int attach_to(Record record, bool shows_all_output);

int stop_job(const FoundJob& job);

}  // namespace hvdrun
