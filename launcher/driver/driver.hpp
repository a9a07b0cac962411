#pragma once

#include "launcher/cli/settings.hpp"
#include "launcher/driver/detachment.hpp"
#include "launcher/supervisor/job_plan.hpp"

namespace hvdrun {

/// Runs the job, or the check of its hosts, and returns hvdrun's exit status. Throws UsageError before anything starts.
int drive(const Settings& settings, JobPlan plan, const Environment& inherited, Detachment& detachment);

}  // namespace hvdrun
