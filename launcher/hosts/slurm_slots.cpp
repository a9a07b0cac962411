#include "launcher/hosts/slurm_slots.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "common/text.hpp"
#include "launcher/hosts/allocation.hpp"

namespace hvdrun {
namespace {

/// "4(x3),2" is 4, 4, 4, 2.
std::vector<int> counts_per_node(const Environment& variables, const char* name, std::size_t nodes) {
  const auto text = lookup(variables, name);
  if (!text) refuse_allocation("Slurm", fmt::format("{} is not set", name));
  std::vector<int> counts;
  for (const std::string_view item : split(*text, ',')) {
    const std::size_t open = item.find("(x");
    const auto count = parse_number<int>(trim(item.substr(0, open)));
    std::optional<std::size_t> repeats = 1;
    if (open != std::string_view::npos) {
      repeats =
          item.ends_with(')') ? parse_number<std::size_t>(item.substr(open + 2, item.size() - open - 3)) : std::nullopt;
    }
    if (!count || *count < 0 || *count > kMaxSlotsPerHost || !repeats) {
      refuse_allocation("Slurm", fmt::format("{} is {}, not a list such as 4(x3),2", name, quote(*text)));
    }
    counts.insert(counts.end(), std::min(*repeats, nodes + 1), *count);
    if (counts.size() > nodes) break;
  }
  if (counts.size() != nodes) {
    refuse_allocation("Slurm", fmt::format("{} is {}, which does not fit the {} of the node list", name, quote(*text),
                                           counted(nodes, "host")));
  }
  return counts;
}

/// Of "4", "a100:4" or "a100:2,v100:2". 0 if the variable is not set.
int gpu_count(const Environment& variables, const char* name) {
  const std::string text = lookup(variables, name).value_or("");
  int total = 0;
  for (const std::string_view item : split(text, ',')) {
    const int count = parse_number<std::uint16_t>(item.substr(item.rfind(':') + 1)).value_or(0);
    total = std::min(total + count, kMaxSlotsPerHost);
  }
  return total;
}

/// From what the job asked for, or else from what the batch script's own node was given.
int gpus_per_node(const Environment& variables, std::size_t nodes) {
  const auto listed = [&](const char* name) {
    const std::string list = lookup(variables, name).value_or("");
    return static_cast<int>(std::min<std::size_t>(split(list, ',').size(), kMaxSlotsPerHost));
  };
  for (const int count :
       {gpu_count(variables, "SLURM_GPUS_PER_NODE"), gpu_count(variables, "SLURM_GPUS") / static_cast<int>(nodes),
        gpu_count(variables, "SLURM_GPUS_ON_NODE"), listed("SLURM_JOB_GPUS"), listed("SLURM_STEP_GPUS"),
        gpu_count(variables, "SLURM_GPUS_PER_TASK"), listed("CUDA_VISIBLE_DEVICES")}) {
    if (count > 0) return count;
  }
  return 0;
}

/// Each further slot goes to a node that has the fewest.
void add_slots(std::vector<int>& slots, const std::vector<int>& capacities, int wanted) {
  std::int64_t missing = wanted - std::reduce(slots.begin(), slots.end(), std::int64_t{0});
  const int max_capacity = std::ranges::max(capacities);
  for (int level = 0; level < max_capacity && missing > 0; ++level) {
    for (std::size_t node = 0; node < slots.size() && missing > 0; ++node) {
      if (slots[node] != level || capacities[node] <= level) continue;
      ++slots[node];
      --missing;
    }
  }
}

}  // namespace

std::vector<int> slurm_slots(const Environment& variables, std::size_t nodes, std::optional<int> given_slots,
                             int wanted_ranks) {
  std::vector<int> slots = counts_per_node(variables, "SLURM_TASKS_PER_NODE", nodes);
  const int gpus = gpus_per_node(variables, nodes);
  std::vector<int> capacities = slots;
  if (lookup(variables, "SLURM_JOB_CPUS_PER_NODE")) {
    capacities = counts_per_node(variables, "SLURM_JOB_CPUS_PER_NODE", nodes);
    // Without these, SLURM_TASKS_PER_NODE only says how many tasks would fit.
    const auto is_set = [&](const char* name) { return lookup(variables, name).has_value(); };
    const bool asks_for_tasks =
        std::ranges::any_of(std::array{"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_GPU",
                                       "SLURM_NTASKS_PER_SOCKET", "SLURM_NTASKS_PER_CORE"},
                            is_set);
    if (!asks_for_tasks) slots.assign(nodes, given_slots.value_or(std::max(gpus, 1)));
  }
  for (int& capacity : capacities) capacity = std::max(capacity, gpus);
  add_slots(slots, capacities, wanted_ranks);
  return slots;
}

}  // namespace hvdrun
