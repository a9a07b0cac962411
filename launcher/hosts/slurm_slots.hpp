#pragma once

#include <vector>

#include "common/environment.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// The slots of each node of a Slurm job: its tasks, or where it asked for no number of tasks, `given_slots`, or its
/// GPUs, or one. If those are fewer than `wanted_ranks`, the nodes get more in turn, up to their CPUs or GPUs.
/// Throws UsageError.
std::vector<int> slurm_slots(const Environment& variables, std::size_t nodes, std::optional<int> given_slots,
                             int wanted_ranks);

}  // namespace hvdrun
