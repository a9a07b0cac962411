#pragma once

#include "launcher/cli/settings.hpp"
#include "launcher/hosts/host_list.hpp"

namespace hvdrun {

/// The hosts that the user gave, or else the scheduler's allocation, or else this machine. Throws UsageError.
/// Runs the discovery script, if there is one, so call it before the event loop exists.
HostList find_job_hosts(const Settings& settings, const Environment& inherited);

}  // namespace hvdrun
