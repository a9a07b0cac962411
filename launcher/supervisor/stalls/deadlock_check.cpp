#include "launcher/supervisor/stalls/deadlock_check.hpp"

#include <algorithm>

#include "launcher/supervisor/stalls/diagnosis.hpp"

namespace hvdrun {
namespace {

/// More than a program's logging thread writes.
constexpr std::uint64_t kMinTransferBytes = 1 << 20;

struct CommonWait {
  Seconds length = kNever;  ///< The shortest of the ranks' waits.
  bool has_transfer = false;
  std::uint64_t io_bytes = 0;
};

/// While only a helper thread waits, the main thread may yet submit what the others wait for.
bool is_main_thread_waiting(const wire::RankStatus& view) {
  for (const protocol::GroupProgress& group : view.progress.groups) {
    for (const protocol::PendingOperation& operation : group.oldest) {
      if (operation.awaited && operation.by_main_thread) return true;
    }
  }
  return view.main_thread_waits_for_lock || view.progress.in_untimed_wait();
}

/// Nothing unless every rank that lives waits for others. All must have answered.
std::optional<CommonWait> common_wait(const RankStatuses& views) {
  CommonWait wait;
  for (const auto& answer : views) {
    const wire::RankStatus& view = answer.value();
    if (view.state == wire::ProcessState::exited) continue;
    if (view.state == wire::ProcessState::stopped || waits_for_own_stream(view.progress)) return std::nullopt;
    const protocol::PendingOperation* operation = awaited_operation(view.progress);
    if (operation == nullptr && !view.progress.in_untimed_wait()) return std::nullopt;
    if (!is_main_thread_waiting(view)) return std::nullopt;
    wait.io_bytes += view.io_bytes;
    if (operation == nullptr) continue;
    wait.length = std::min(wait.length, Seconds(operation->seconds));
    // torch.distributed does not show whether a collective has begun.
    wait.has_transfer |= operation->begun || operation->sequence > 0;
  }
  return wait.length != kNever ? std::optional(wait) : std::nullopt;
}

}  // namespace

void DeadlockCheck::observe(const RankStatuses& views, Seconds now) {
  length_.reset();
  is_confirmed_ = false;
  if (!std::ranges::all_of(views, [](const auto& view) { return view.has_value(); })) {
    next_query_ = now + limits_.stall_warning;
    return;
  }
  const std::optional<CommonWait> wait = common_wait(views);
  if (!wait) {
    last_progress_ = now;
    next_query_ = now + limits_.deadlock;
    return;
  }
  const bool has_sample = sampled_at_ >= std::max(now - wait->length, last_progress_);
  const bool has_moved = has_sample && wait->has_transfer && wait->io_bytes > sampled_bytes_ + kMinTransferBytes;
  if (has_moved) last_progress_ = now;
  if (has_moved || !has_sample) {
    sampled_at_ = now;
    sampled_bytes_ = wait->io_bytes;
  }
  length_ = std::min(wait->length, now - last_progress_);
  const Seconds confirmed_at = wait->has_transfer ? sampled_at_ + limits_.stall_warning : now;
  is_confirmed_ = now >= confirmed_at;
  next_query_ = std::max(now - *length_ + limits_.deadlock, confirmed_at);
}

}  // namespace hvdrun
