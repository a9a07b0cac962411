#pragma once

#include <optional>

#include "launcher/base/timeouts.hpp"
#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// Finds a transfer that waits for a rank that has exited. libhvd interrupts every other wait for such a rank itself,
/// but it cannot interrupt MPI. A transfer that still moves data is left to finish: the rank may have done its part.
class ExitedPeerCheck {
 public:
  /// A rank has left its session without a goodbye.
  void rank_departed(Seconds now);
  Seconds query_due() const { return query_due_; }
  std::optional<JobOutcome> check(const Placement& placement, const RankStatuses& views, Seconds now);

 private:
  Seconds departed_at_ = kNever;
  Seconds query_due_ = kNever;
  std::optional<std::uint64_t> io_bytes_;  ///< Of the ranks that were in such a transfer at the last rank query.
};

}  // namespace hvdrun
