#include "launcher/supervisor/stalls/diagnosis.hpp"

#include <algorithm>

namespace hvdrun {
namespace {

using protocol::GroupProgress;
using protocol::PendingOperation;
using wire::ProcessState;

/// Bounds the work on a large job whose ranks all wait for different things.
constexpr std::size_t kMaxOperationsFollowed = 64;

struct Wait {
  int group = protocol::kWorldGroup;
  const PendingOperation* operation = nullptr;
  bool spans_job = false;

  bool is_same(const Wait& other) const { return group == other.group && operation->key == other.operation->key; }
};

Wait longest_of(const protocol::Progress& progress, bool only_awaited) {
  Wait longest;
  for (const GroupProgress& group : progress.groups) {
    for (const PendingOperation& operation : group.oldest) {
      if (only_awaited && !operation.awaited) continue;
      if (longest.operation == nullptr || operation.seconds > longest.operation->seconds)
        longest = {group.id, &operation, group.spans_job};
    }
  }
  return longest;
}

/// A group's members, by whether they have submitted one of its operations.
struct WaitMembers {
  Wait wait;
  std::vector<int> present;
  std::vector<int> idle;     ///< Frozen, held up by its own GPU, or absent and waiting for nobody.
  std::vector<int> blocked;  ///< Absent, and waiting elsewhere.
  bool is_in_nccl = false;

  Diagnosis blame(std::vector<int> culprits) const {
    std::ranges::sort(culprits);
    culprits.erase(std::unique(culprits.begin(), culprits.end()), culprits.end());
    return {.operation = wait.operation->label,
            .seconds = wait.operation->seconds,
            .waiting = present,
            .culprits = std::move(culprits),
            .is_in_nccl = is_in_nccl,
            .sequence = wait.operation->sequence,
            .arguments = wait.operation->arguments};
  }
};

/// Where operations match by their order, one rank can finish its part, as a broadcast's root does, while others wait.
bool has_finished(const GroupProgress& group, const PendingOperation& operation) {
  const auto is_in_its_place = [&](const PendingOperation& own) { return own.sequence == operation.sequence; };
  return operation.sequence > 0 && group.submitted >= operation.sequence &&
         std::ranges::none_of(group.oldest, is_in_its_place);
}

WaitMembers members_of(const RankStatuses& views, const Wait& wait) {
  WaitMembers members{wait};
  for (const auto& view : views) {
    if (!view) continue;
    const auto& groups = view->progress.groups;
    const auto group = std::ranges::find_if(groups, [&](const auto& own) { return own.id == wait.group; });
    const bool listed = group != groups.end();
    if (!listed && !wait.spans_job) continue;
    const bool has_it = listed && (group->has_unlisted || std::ranges::binary_search(group->keys, wait.operation->key));
    if (listed && !has_it && has_finished(*group, *wait.operation)) continue;
    const std::optional<int> peer = wait.operation->peer;
    if (peer && view->rank != *peer && !has_it) continue;
    // Once the operation has begun, a rank that lacks it has finished its part.
    const bool is_excused = wait.operation->begun || (!peer && listed && group->in_untimed_wait);
    const protocol::GpuWait gpu_wait = listed ? group->gpu_wait : protocol::GpuWait::none;
    members.is_in_nccl |= gpu_wait == protocol::GpuWait::nccl;
    if (view->state == ProcessState::stopped || view->state == ProcessState::exited ||
        gpu_wait == protocol::GpuWait::own_stream) {
      members.idle.push_back(view->rank);
    } else if (has_it) {
      members.present.push_back(view->rank);
    } else if (!is_excused) {
      (awaited_operation(view->progress) != nullptr ? members.blocked : members.idle).push_back(view->rank);
    }
  }
  return members;
}

std::vector<WaitMembers> follow_waits(const RankStatuses& views, const Wait& start) {
  std::vector<WaitMembers> found = {members_of(views, start)};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (const int rank : std::vector(found[i].blocked)) {
      const Wait next = longest_of(views[rank].value().progress, true);
      const auto is_next = [&](const WaitMembers& known) { return known.wait.is_same(next); };
      if (found.size() < kMaxOperationsFollowed && std::ranges::none_of(found, is_next)) {
        found.push_back(members_of(views, next));
      }
    }
  }
  return found;
}

Diagnosis blame_smallest_party(const std::vector<WaitMembers>& found) {
  const auto fewest = std::ranges::min_element(
      found, [](const WaitMembers& a, const WaitMembers& b) { return a.blocked.size() < b.blocked.size(); });
  Diagnosis diagnosis = fewest->blame(fewest->blocked);
  diagnosis.is_tie = fewest->blocked.size() == fewest->present.size();
  return diagnosis;
}

std::vector<int> unanswered_ranks(const RankStatuses& views) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(views); ++rank) {
    if (!views[rank]) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace

const PendingOperation* awaited_operation(const protocol::Progress& progress) {
  return longest_of(progress, true).operation;
}

bool waits_for_own_stream(const protocol::Progress& progress) {
  return std::ranges::any_of(
      progress.groups, [](const GroupProgress& group) { return group.gpu_wait == protocol::GpuWait::own_stream; });
}

std::vector<int> frozen_ranks(const RankStatuses& views) {
  std::vector<int> ranks;
  for (const auto& view : views) {
    if (view && view->state == ProcessState::stopped) ranks.push_back(view->rank);
  }
  return ranks;
}

Diagnosis diagnose_wait(const RankStatuses& views, const std::vector<int>& waiters) {
  Wait start;
  for (const int rank : waiters) {
    const Wait own = longest_of(views[rank].value().progress, false);
    if (own.operation != nullptr && (start.operation == nullptr || own.operation->seconds > start.operation->seconds)) {
      start = own;
    }
  }
  if (start.operation == nullptr) return {.culprits = frozen_ranks(views)};

  const std::vector<WaitMembers> found = follow_waits(views, start);
  std::vector<int> idle;
  for (const WaitMembers& members : found) idle.insert(idle.end(), members.idle.begin(), members.idle.end());
  for (const WaitMembers& members : found) {
    if (!members.idle.empty()) return members.blame(idle);
  }
  if (std::vector<int> unanswered = unanswered_ranks(views); !unanswered.empty())
    return found.front().blame(std::move(unanswered));
  return blame_smallest_party(found);
}

Diagnosis diagnose_mismatch(const RankStatuses& views, int waiter) {
  const Wait start = longest_of(views[waiter].value().progress, false);
  return start.operation != nullptr ? blame_smallest_party(follow_waits(views, start)) : Diagnosis{};
}

Diagnosis diagnose_late_step(const RankStatuses& views, const std::vector<int>& overdue,
                             const std::vector<int>& nearly) {
  Diagnosis diagnosis = diagnose_wait(views, overdue);
  if (!diagnosis.culprits.empty()) return diagnosis;

  // The ranks' waits are not visible. But a rank that waits for another has not done fewer steps than that one.
  const auto steps_of = [&](int rank) { return views[rank].value().progress.steps.done; };
  const auto is_blocked = [&](int rank) { return awaited_operation(views[rank].value().progress) != nullptr; };
  std::vector<int> late = overdue;
  std::erase_if(late, is_blocked);
  if (late.empty()) return diagnosis;
  if (std::vector<int> unanswered = unanswered_ranks(views); !unanswered.empty())
    return {.culprits = std::move(unanswered)};
  const std::uint64_t fewest =
      steps_of(*std::ranges::min_element(late, [&](int a, int b) { return steps_of(a) < steps_of(b); }));
  late.insert(late.end(), nearly.begin(), nearly.end());
  std::erase_if(late, [&](int rank) { return steps_of(rank) != fewest || is_blocked(rank); });
  std::ranges::sort(late);
  const bool are_all = late.size() > 1 && late.size() == views.size();
  return {.culprits = std::move(late), .is_inconclusive = are_all};
}

}  // namespace hvdrun
