#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/actions.hpp"
#include "launcher/supervisor/stalls/deadlock_check.hpp"
#include "launcher/supervisor/stalls/diagnosis.hpp"

namespace hvdrun {

/// A limit has been passed.
struct ExceededLimit {
  const char* event = nullptr;
  std::string headline;
  Diagnosis diagnosis;
  double seconds = 0;

  action::LogEvent record() const;
};

/// The stall check and the step limits. The hosts' keepalives tell when a limit may be reached; only a query of all
/// ranks, taken then, decides.
///
/// Every clock counts from the end of the last hold at the earliest. A later step's also counts from the end of the
/// last first step, since it may have waited for that.
class Watchdog {
 public:
  Watchdog(const Timeouts& limits, const Placement& placement, Seconds now);

  /// `source` is a host, or host_count() for waits that only the driver knows of.
  void update(int source, const wire::WaitTimes& clocks, Seconds now);
  /// Sets the time of the next rank query, and logs that a stall has cleared. Call it once per keepalive.
  void review(Seconds now, Actions& actions);
  Seconds query_due() const { return query_due_; }

  /// Reports what has passed its limit, and returns it if it is fatal. Call update() with the replies first.
  std::optional<ExceededLimit> check(const RankStatuses& views, Seconds now, Actions& actions);

  /// The culprits of a stall that check() has just reported for the first time.
  std::optional<std::vector<int>> take_new_stall() { return std::exchange(new_stall_, std::nullopt); }

 private:
  /// A wire::WaitTimes, as points in time.
  struct Timestamps {
    Seconds stall_began = kNever;
    Seconds first_step_began = kNever;
    Seconds later_step_began = kNever;
    Seconds hold_ended = -kNever;
    Seconds first_step_ended = -kNever;
    Seconds freeze_began = kNever;
    Seconds last_block_began = -kNever;

    /// Since when there has been a stall that counts. A hold covers neither a frozen rank, nor a job whose ranks are
    /// all blocked.
    Seconds counted_stall_began() const {
      return std::max(stall_began,
                      std::min({hold_ended, freeze_began, last_block_began == -kNever ? kNever : last_block_began}));
    }
  };

  Timestamps worst_timestamps() const;
  std::optional<ExceededLimit> check_steps(const RankStatuses& views, bool first, Seconds now, Actions& actions) const;
  std::optional<ExceededLimit> check_deadlock(const RankStatuses& views, Actions& actions) const;
  std::string next_step() const;
  std::optional<ExceededLimit> check_stall(const RankStatuses& views, Seconds now, Actions& actions);

  const Timeouts& limits_;
  const Placement& placement_;
  Seconds began_;
  std::vector<Timestamps> timestamps_;
  DeadlockCheck deadlock_{limits_};
  Seconds query_due_ = kNever;
  Seconds last_query_ = -kNever;
  Seconds next_warning_;                   ///< The length at which a stall is reported, or reported again.
  std::optional<Seconds> reported_stall_;  ///< When it began.
  std::optional<std::vector<int>> new_stall_;
};

}  // namespace hvdrun
