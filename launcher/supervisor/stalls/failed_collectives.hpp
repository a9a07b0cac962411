#pragma once

#include <map>
#include <optional>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/job_outcome.hpp"
#include "launcher/supervisor/stalls/diagnosis.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// Whether the rank has failed inside one of torch.distributed's collectives: that raised an error, or the backend
/// aborted the process, as NCCL does at a timeout and Gloo at a message of the wrong size.
bool has_failed_in_collective(const wire::RankEnded& ended);

/// Finds the rank that is to blame for such a failure: one that never came to the collective, or called it otherwise.
class FailedCollectives {
 public:
  explicit FailedCollectives(const Placement& placement) : placement_(placement) {}

  void rank_ended(const wire::RankEnded& ended);
  bool needs_query() const { return first_failed_ && running_.empty(); }
  /// From a rank query after the failure.
  void observe(const RankStatuses& views);

  /// Its status is unset. Nothing while the state of some rank is unknown, or if no rank is to blame.
  std::optional<JobOutcome> cause() const;

 private:
  const Placement& placement_;
  std::optional<int> first_failed_;
  std::map<int, wire::RankStatus> ended_;
  RankStatuses running_;
};

}  // namespace hvdrun
