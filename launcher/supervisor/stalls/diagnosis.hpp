// Finds who is to blame for a wait, from a query of all ranks.
//
// A rank that lacks an operation holds it up. If that rank is itself blocked in another, the blame passes on, until it
// reaches ranks that wait for nobody. Where it goes round in a circle, the ranks have gone different ways, and the
// smallest party is blamed. A frozen member holds up its group whatever it has submitted.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

struct Diagnosis {
  std::string operation;  ///< Empty if none is involved.
  double seconds = 0;
  std::vector<int> waiting;
  std::vector<int> culprits;     ///< None if every rank is inside the operation and seems alive.
  bool is_tie = false;           ///< The ranks have gone different ways, in equal parties.
  bool is_inconclusive = false;  ///< The culprits are all ranks, since it cannot be seen which of them only wait.
  bool is_in_nccl = false;
  std::uint64_t sequence = 0;  ///< These two are the operation's.
  std::string arguments;
};

/// The operation in which a caller has been blocked for longest; null if there is none.
const protocol::PendingOperation* awaited_operation(const protocol::Progress& progress);

bool waits_for_own_stream(const protocol::Progress& progress);

std::vector<int> frozen_ranks(const RankStatuses& views);

/// Starts from the longest pending operation of the `waiters`. Without one, the frozen ranks are the culprits.
Diagnosis diagnose_wait(const RankStatuses& views, const std::vector<int>& waiters);

/// The same for one waiter, but blames only ranks that wait in another operation.
Diagnosis diagnose_mismatch(const RankStatuses& views, int waiter);

/// The ranks that are `overdue` in their step may only be waiting. `nearly` are about to be overdue too.
Diagnosis diagnose_late_step(const RankStatuses& views, const std::vector<int>& overdue,
                             const std::vector<int>& nearly);

}  // namespace hvdrun
