#include "launcher/supervisor/stalls/exited_peer_check.hpp"

#include <fmt/core.h>

#include "launcher/base/exit_status.hpp"

namespace hvdrun {
namespace {

/// libhvd interrupts the waits that it can within a second.
constexpr Seconds kTransferCheckInterval{1.5};
constexpr Seconds kMaxTransferCheckInterval{60};
constexpr std::uint64_t kMinMovedBytes = 64 << 10;

}  // namespace

void ExitedPeerCheck::rank_departed(Seconds now) {
  departed_at_ = now;
  query_due_ = std::min(query_due_, now + kTransferCheckInterval);
}

std::optional<JobOutcome> ExitedPeerCheck::check(const Placement& placement, const RankStatuses& views, Seconds now) {
  if (now < query_due_) return std::nullopt;
  const auto has_exited = [&](int rank) {
    return placement.has_rank(rank) && views[rank] && views[rank]->state == wire::ProcessState::exited;
  };
  std::optional<JobOutcome> outcome;
  std::uint64_t io_bytes = 0;
  for (const auto& view : views) {
    if (!view || view->state == wire::ProcessState::stopped) continue;
    for (const protocol::GroupProgress& group : view->progress.groups) {
      const bool waits = !group.oldest.empty() || group.in_untimed_wait;
      if (!waits || !group.gone_member || !has_exited(*group.gone_member)) continue;
      io_bytes += view->io_bytes;
      if (outcome) continue;
      outcome = {exit_status::kEarlyExit,
                 fmt::format("{} exited with status 0 while rank {} waited for it in {}",
                             placement.rank_label(*group.gone_member), view->rank,
                             group.oldest.empty() ? "join(), or the end of its session" : group.oldest.front().label),
                 {*group.gone_member}};
    }
  }
  const bool is_stuck = outcome && io_bytes_ && io_bytes < *io_bytes_ + kMinMovedBytes;
  io_bytes_ = outcome ? std::optional(io_bytes) : std::nullopt;
  const Seconds back_off = outcome ? Seconds() : (now - departed_at_) / 2;
  query_due_ = now + std::clamp(back_off, kTransferCheckInterval, kMaxTransferCheckInterval);
  return is_stuck ? outcome : std::nullopt;
}

}  // namespace hvdrun
