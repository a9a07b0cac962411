#pragma once

#include <set>
#include <vector>

#include "launcher/supervisor/job_ranks.hpp"
#include "launcher/supervisor/phases/transition.hpp"
#include "launcher/supervisor/recovery/recovery.hpp"
#include "launcher/supervisor/startup/path_check.hpp"

namespace hvdrun {

/// While a generation runs. It decides what follows its failure, and whether to resize it.
class RunningPhase {
 public:
  /// `recovery` is null in a job that cannot recover.
  RunningPhase(JobContext& job, JobRanks& ranks, Recovery* recovery) : job_(job), ranks_(ranks), recovery_(recovery) {}

  Transition advance();
  Seconds next_deadline() const { return path_check_ ? path_check_->next_deadline() : decide_at_; }
  PathCheck* path_check() { return path_check_ ? &*path_check_ : nullptr; }

  /// After each review of the hosts.
  Transition consider_resize();
  Transition rank_rejoins(int host, const wire::Rejoining& rejoining);

 private:
  Transition begin_planned_resize();
  Transition recover();
  /// Waits for what could change the blame. Returns whether there is nothing more to wait for.
  bool investigate_failure(bool made_progress);
  /// Returns whether the check is over, or needless.
  bool check_paths();
  void cool_down_slots(const std::vector<int>& culprits, const std::set<int>& suspect_hosts);

  JobContext& job_;
  JobRanks& ranks_;
  Recovery* recovery_;
  Seconds decide_at_ = kNever;
  std::optional<PathCheck> path_check_;
  bool has_checked_paths_ = false;
  bool has_asked_for_commit_ = false;  ///< The ranks have been asked to stop at their next commit.
};

}  // namespace hvdrun
