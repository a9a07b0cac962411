#pragma once

#include <map>
#include <optional>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/actions.hpp"
#include "launcher/supervisor/stalls/diagnosis.hpp"

namespace hvdrun {

/// Who has begun MPI_Init, and who has gone without MPI_Finalize. Open MPI itself would wait for such a rank for ever.
/// Calls are counted, since a rank's script can run one MPI program after another.
class MpiInitTracker {
 public:
  explicit MpiInitTracker(const Placement& placement) : placement_(placement), starts_(placement.rank_count()) {}

  void begun(const wire::MpiInitStarted& begun, Seconds now, Actions& actions);
  void rank_ended(const wire::RankEnded& ended, Seconds now);

  /// A rank has exited 0 without the MPI_Init that others are in.
  std::optional<JobOutcome> missing_rank() const;

  /// The wait for the last rank to begin.
  wire::WaitTimes clocks(Seconds now) const;
  void show_wait(RankStatuses& views, Seconds now) const;

  /// After a rank has gone without MPI_Finalize, the others may wait for it, or only have work of their own left.
  /// Their stacks tell; this is when to take them.
  Seconds next_stack_check() const { return next_stack_check_; }
  void begin_stack_check() { next_stack_check_ = kNever; }
  std::optional<JobOutcome> check(const std::vector<wire::RankStack>& stacks, Seconds now, Actions& actions);

 private:
  bool has_waiters() const { return max_starts_ > 0 && ranks_at_max_ < placement_.rank_count(); }
  /// Names the caller too, if that is a child of an MPI program.
  std::string call_of(int rank) const;
  void warn_of_child_in_place(const wire::MpiInitStarted& begun, Actions& actions);

  const Placement& placement_;
  std::vector<int> starts_;  ///< By rank.
  std::string call_;
  int max_starts_ = 0;
  int ranks_at_max_ = 0;
  Seconds waiting_since_{};
  // Of the ranks that have begun the latest MPI_Init.
  std::map<int, wire::MpiCaller> children_;  ///< By rank, the callers whose parent is an MPI program itself.
  std::map<std::vector<std::string>, wire::MpiInitStarted> by_process_chain_;  ///< The first caller of each kind.
  bool has_warned_of_child_ = false;
  std::optional<int> least_started_exit_;  ///< Among the ranks that exited 0.
  std::optional<int> unfinished_;
  Seconds unfinished_since_{};
  bool has_warned_ = false;
  Seconds next_stack_check_ = kNever;
};

}  // namespace hvdrun
