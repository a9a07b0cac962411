// The cores and GPUs that this process may use.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/environment.hpp"
#include "launcher/base/slot_count.hpp"

namespace hvdrun {

std::vector<int> allowed_cpus();
/// The allowed CPUs, capped by the cgroup's quota.
int usable_cores();
/// `environment` may restrict them with CUDA_VISIBLE_DEVICES.
int count_gpus(const Environment& environment);

/// How many cores a cgroup's limit amounts to: "max 100000" or "250000 100000". Nothing for no limit.
std::optional<int> cores_of_quota(std::string_view quota_and_period);

int count_slots(SlotCount what, int cores, int gpus);

}  // namespace hvdrun
