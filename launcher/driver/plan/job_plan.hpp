#pragma once

#include "launcher/cli/settings.hpp"
#include "launcher/supervisor/job_plan.hpp"

namespace hvdrun {

/// Places the ranks and decides what the agents are told. Throws UsageError.
JobPlan make_job_plan(const Settings& settings, HostList hosts, const Environment& inherited);

/// The user's login options, with srun for the nodes of a Slurm allocation.
LoginOptions job_login(const Settings& settings, const wire::JobSetup& setup, const Environment& inherited);

/// Resolves each host's `wdir` against the current directory. Throws UsageError.
void make_directories_absolute(std::vector<Host>& hosts);

}  // namespace hvdrun
