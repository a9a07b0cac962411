#pragma once

#include <optional>
#include <string>

#include "launcher/supervisor/job_ranks.hpp"
#include "launcher/supervisor/phases/transition.hpp"
#include "launcher/supervisor/recovery/recovery.hpp"

namespace hvdrun {

/// From the end of one generation, or the start of an elastic job, to the launch of the next: it stops the workers that
/// cannot go on, and waits for enough slots.
class ReconfiguringPhase {
 public:
  ReconfiguringPhase(JobContext& job, JobRanks& ranks, Recovery& recovery, ToReconfiguring change);

  /// After each review of the hosts.
  Transition advance();
  Seconds next_deadline() const;

  /// A worker that was to go on has failed.
  Transition worker_failed(int host, const wire::RankEnded& ended);
  /// Why there are too few slots; empty if there are enough.
  std::string shortage() const { return shortage_ ? shortage_->text : ""; }

 private:
  struct Shortage {
    Seconds since;
    std::string text;
    bool is_announced = false;
  };

  bool is_first_launch() const { return change_.reason == ToReconfiguring::Reason::first_launch; }
  bool has_enough(int usable_slots) const;
  Seconds shortage_deadline() const;
  Transition wait_for_slots(const HostShares& usable_slots);
  Transition give_up_on_first_launch() const;
  void announce_delay();
  void announce_launch(const HostShares& shares);
  /// Describes the change of slots. Slots lost to a failure are left out, since the failure is reported.
  std::string changes_towards(const HostShares& shares) const;

  JobContext& job_;
  JobRanks& ranks_;
  Recovery& recovery_;
  ToReconfiguring change_;
  Seconds announce_at_ = kNever;  ///< When to report a delay. A short one is not reported.
  std::optional<Shortage> shortage_;
};

}  // namespace hvdrun
