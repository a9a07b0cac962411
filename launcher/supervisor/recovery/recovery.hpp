#pragma once

#include <set>
#include <vector>

#include "launcher/supervisor/job_ranks.hpp"
#include "launcher/supervisor/recovery/host_pool.hpp"
#include "launcher/supervisor/recovery/recovery_policy.hpp"

namespace hvdrun {

/// What a job that can recover keeps from one generation to the next: its pool of hosts, the policy's counts, and which
/// hosts have run well or failed.
class Recovery : NonMovable {
 public:
  Recovery(JobContext& job, JobRanks& ranks);

  HostPool& pool() { return pool_; }
  const HostPool& pool() const { return pool_; }
  RecoveryPolicy& policy() { return policy_; }

  // A review of the hosts looks at every host and rank, and a large job has an event from each of them. So a large
  // job leaves a gap between its reviews.
  void request_review() { is_review_requested_ = true; }
  /// kNever if none has been requested.
  Seconds review_due() const { return is_review_requested_ ? next_review_ : kNever; }
  void end_review();

  /// The latest generation has made progress, which proves its hosts.
  void note_progress();
  /// Notes that these ranks have failed without progress. Returns the hosts that are now suspect as a whole.
  std::set<int> note_failures(const std::vector<int>& ranks);
  /// The job has run well without the hosts of these ranks, and can again.
  bool can_do_without(const std::vector<int>& ranks) const;

  /// Reports, once, that --reset-limit keeps the job from growing.
  void refuse_growth();

 private:
  JobContext& job_;
  JobRanks& ranks_;
  HostPool pool_;
  RecoveryPolicy policy_;
  std::set<int> proven_hosts_;   ///< They have had ranks in a generation that made progress.
  std::set<int> failing_hosts_;  ///< Their ranks have failed since the last progress.
  bool is_review_requested_ = true;
  Seconds next_review_{};
  bool has_refused_growth_ = false;
};

}  // namespace hvdrun
