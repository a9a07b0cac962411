#pragma once

#include <optional>

#include "common/environment.hpp"
#include "launcher/hosts/host_list.hpp"

namespace hvdrun {

/// The hosts that Slurm, LSF, PBS or Grid Engine gave this job; nothing outside a scheduler's job.
/// Inside one, an allocation that cannot be read is a UsageError.
std::optional<HostList> read_allocation(const Environment& variables, HostListRules rules);

}  // namespace hvdrun
