#pragma once

#include <optional>
#include <set>

#include "common/environment.hpp"
#include "launcher/hosts/host_list.hpp"

namespace hvdrun {

/// The hosts that Slurm, LSF, PBS or Grid Engine gave this job; nothing outside a scheduler's job.
/// Inside one, an allocation that cannot be read is a UsageError.
std::optional<HostList> read_allocation(const Environment& variables, HostListRules rules, int wanted_ranks = 0);

/// Throws that UsageError.
[[noreturn]] void refuse_allocation(std::string_view scheduler, std::string_view problem);

/// Some LSF sites list it first, with one slot.
bool begins_with_launch_node(const std::vector<Host>& hosts);
/// None outside a Slurm job, or if its allocation cannot be read.
std::set<std::string> slurm_nodes(const Environment& variables);

}  // namespace hvdrun
