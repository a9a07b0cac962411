#pragma once

#include "launcher/cli/settings.hpp"
#include "launcher/supervisor/job.hpp"

namespace hvdrun {

/// Places the ranks and settles what the agents are told. Throws UsageError.
JobPlan make_job_plan(const Settings& settings, HostList hosts, const Environment& inherited);

}  // namespace hvdrun
