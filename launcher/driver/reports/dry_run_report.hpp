// What --dry-run prints, as a table or as JSON.
#pragma once

#include <string>

#include "launcher/cli/settings.hpp"
#include "launcher/driver/external/hand_over.hpp"
#include "launcher/supervisor/job_plan.hpp"

namespace hvdrun {

/// Which ranks each host runs.
std::string placement_table(const JobPlan& plan);

std::string dry_run_report(const Settings& settings, const JobPlan& plan, const std::optional<HandOver>& hand_over);

}  // namespace hvdrun
