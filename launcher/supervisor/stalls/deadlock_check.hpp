#pragma once

#include <optional>

#include "launcher/base/timeouts.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// Finds out from the rank queries for how long every rank has waited in a collective that does not move. A transfer
/// takes two rank queries to tell: a slow one shows in the bytes that the ranks read and write in between.
class DeadlockCheck {
 public:
  explicit DeadlockCheck(const Timeouts& limits) : limits_(limits) {}

  void observe(const RankStatuses& views, Seconds now);

  /// As of the last rank query. Nothing if some rank was not waiting.
  std::optional<Seconds> length() const { return length_; }
  bool has_reached_limit() const { return is_confirmed_ && length_ >= limits_.deadlock; }
  /// When the next rank query is needed.
  Seconds query_due(Seconds stall_began) const { return std::max(stall_began + limits_.deadlock, next_query_); }

 private:
  const Timeouts& limits_;
  std::optional<Seconds> length_;
  bool is_confirmed_ = false;
  Seconds last_progress_ = -kNever;
  Seconds sampled_at_ = -kNever;
  std::uint64_t sampled_bytes_ = 0;
  Seconds next_query_ = -kNever;
};

}  // namespace hvdrun
