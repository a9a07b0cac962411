#pragma once

#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// Describes this host, and whether the job's directory and program are usable. Leaves the ports unset.
/// `environment` is the workers'. Blocks on the file system.
wire::HostReport inspect_host(const wire::JobSetup& job, const wire::HostSetup& host, const Environment& environment);

/// How many cores a cgroup's limit amounts to: "max 100000" or "250000 100000". Nothing for no limit.
std::optional<int> cores_of_quota(std::string_view quota_and_period);

}  // namespace hvdrun
