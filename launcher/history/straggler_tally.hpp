#pragma once

#include <vector>

#include "launcher/base/namespace.hpp"
#include "launcher/wire/samples.hpp"

namespace hvdrun {

/// Finds the stragglers of one placement in its sample rows, by the rule of --status. A rank counts only once it has
/// been slow in several rows running.
class StragglerTally {
 public:
  /// Sums over the rows in which the rank was slow.
  struct Rank {
    bool is_straggler = false;
    int rows_running = 0;
    double steps = 0;
    double seconds = 0;
    double busy = 0;
    double median_busy = 0;  ///< What the median rank needed for as many steps.
  };

  /// The row is by rank. Returns the ranks that it makes stragglers.
  std::vector<int> add(const std::vector<wire::StepInterval>& row);
  const std::vector<Rank>& ranks() const { return ranks_; }

 private:
  std::vector<Rank> ranks_;
};

}  // namespace hvdrun
