#pragma once

#include <optional>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/diagnosis.hpp"
#include "launcher/supervisor/vocabulary.hpp"

namespace hvdrun {

/// Who has begun MPI_Init, and who has gone without MPI_Finalize. Open MPI itself would wait for such a rank for ever.
/// Calls are counted, since a rank's script can run one MPI program after another.
class MpiAttendance {
 public:
  explicit MpiAttendance(const Placement& placement) : placement_(placement), starts_(placement.rank_count()) {}

  void begun(const wire::MpiBegun& begun, Seconds now);
  void rank_ended(const wire::RankEnded& ended, Seconds now);

  /// A rank has exited 0 without the MPI_Init that others are in.
  std::optional<Verdict> absentee() const;

  /// The wait for the last rank to begin.
  wire::Clocks clocks(Seconds now) const;
  void show_wait(RankViews& views, Seconds now) const;

  /// After a rank has gone without MPI_Finalize, the others may wait for it, or only have work of their own left.
  /// Their stacks tell; this is when to take them.
  Seconds next_look() const { return next_look_; }
  void looking() { next_look_ = kNever; }
  std::optional<Verdict> judge(const std::vector<wire::RankStack>& stacks, Seconds now, Actions& actions);

 private:
  bool has_waiters() const { return most_starts_ > 0 && ranks_with_most_ < placement_.rank_count(); }

  const Placement& placement_;
  std::vector<int> starts_;  ///< By rank.
  std::string call_;
  int most_starts_ = 0;
  int ranks_with_most_ = 0;
  Seconds waiting_since_{};
  std::optional<int> least_started_exit_;  ///< Among the ranks that exited 0.
  std::optional<int> unfinished_;
  Seconds unfinished_since_{};
  bool has_warned_ = false;
  Seconds next_look_ = kNever;
};

}  // namespace hvdrun
