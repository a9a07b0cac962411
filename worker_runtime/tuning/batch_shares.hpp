// The arithmetic of BatchBalancer. A cost is a rank's seconds for one sample.
#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <vector>

namespace hvd::detail {

/// One rank's cost. It stands still until the measurements differ from it by more than their own scatter explains.
class CostEstimate {
 public:
  void add(double seconds, std::size_t samples);
  /// 0 until there have been a few measurements.
  double cost() const { return cost_; }

 private:
  bool has_jumped(double margin) const;

  std::deque<double> logarithms_;  ///< Since the last sudden change.
  std::deque<double>
      gaps_;  ///< Between neighbours. They show the scatter, and a change of level adds only one outlier.
  double cost_ = 0;
};

/// Counts that add up to `total`, so that the slowest rank is done soonest. None is 0, unless there are fewer samples
/// than ranks. A cost of 0 is unknown, and taken to be the median.
std::vector<std::size_t> share_out(std::size_t total, std::span<const double> costs);

}  // namespace hvd::detail
