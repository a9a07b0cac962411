#pragma once

#include <set>
#include <vector>

#include "launcher/supervisor/job_ranks.hpp"
#include "launcher/supervisor/phases/transition.hpp"

namespace hvdrun {

/// From the order to stop until every agent has confirmed that nothing of the job is left on its host.
class EndingPhase {
 public:
  /// How long an agent may stay silent, past the grace period, before the job ends without its confirmation.
  static constexpr Seconds kShutdownSlack{3};
  /// How long links may take to close once every agent has confirmed.
  static constexpr Seconds kClosingTime{0.25};

  EndingPhase(JobContext& job, JobRanks& ranks, ToEnding order);

  bool is_over() const { return job_.links.in_use() == 0 || job_.now >= next_deadline(); }
  Seconds next_deadline() const;
  /// Adds the job's last action.
  void finish();

  void host_answers(int host) { silent_hosts_.erase(host); }
  /// An agent has sent more than a keepalive. Keepalives also come from an agent that cannot stop its ranks.
  void note_progress() { last_progress_ = job_.now; }
  void host_timed_out(int host) { unconfirmed_hosts_.push_back(host); }
  void link_closed(int host, const LinkFailure& failure);
  void kill_ranks();
  void driver_failed(const JobOutcome& outcome);

 private:
  JobContext& job_;
  JobRanks& ranks_;
  JobOutcome outcome_;
  RecoveryPolicy::Decision decision_;
  Seconds timeout_;  ///< From the last progress.
  Seconds last_progress_;
  std::set<int> silent_hosts_;  ///< Hosts that were silent already when the job began to end.
  std::vector<int> unconfirmed_hosts_;
};

}  // namespace hvdrun
