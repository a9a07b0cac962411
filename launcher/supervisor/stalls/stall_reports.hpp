// The messages for stalls, missed limits and stacks.
#pragma once

#include <string>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/stalls/diagnosis.hpp"

namespace hvdrun {

/// "0.25 s", "1.5 s", "61 s".
std::string duration_text(double seconds);
/// "rank 3", "ranks 0-2,5".
std::string ranks_text(const std::vector<int>& ranks);
/// "running", "stopped", ...
std::string state_name(wire::ProcessState state);

/// "allreduce 'fc1' has waited 60 s for rank 3 on host2".
std::string stall_headline(const Placement& placement, const Diagnosis& diagnosis, double seconds);
/// Indented lines, each with its newline in front: the culprits' states, what they suggest, and who waits.
std::string diagnosis_details(const Placement& placement, const RankStatuses& views, const Diagnosis& diagnosis);

enum class StackDetail : std::uint8_t { brief, whole };

/// Equal stacks once, the rarest first.
std::string stacks_report(const Placement& placement, const std::vector<wire::RankStack>& stacks,
                          StackDetail detail = StackDetail::brief);
/// The ranks whose stacks differ from one that most have; none if there is no such.
std::vector<int> outlier_ranks(const std::vector<wire::RankStack>& stacks);
bool is_inside_mpi(const wire::RankStack& stack);

}  // namespace hvdrun
