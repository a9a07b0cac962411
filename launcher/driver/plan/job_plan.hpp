#pragma once

#include "launcher/cli/settings.hpp"
#include "launcher/supervisor/job_plan.hpp"

namespace hvdrun {

/// Places the ranks and settles what the agents are told. Throws UsageError.
JobPlan make_job_plan(const Settings& settings, HostList hosts, const Environment& inherited);

/// The user's, with srun for the nodes of a Slurm allocation.
LoginOptions job_login(const Settings& settings, const wire::JobSetup& setup, const Environment& inherited);

/// Their `wdir`s, against the current directory. Throws UsageError.
void make_directories_absolute(std::vector<Host>& hosts);

}  // namespace hvdrun
