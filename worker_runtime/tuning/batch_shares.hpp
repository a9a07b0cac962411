// The arithmetic of BatchBalancer.
#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <vector>

namespace hvd::detail {

/// A rank's step takes `seconds * (samples + overhead)`. When the rank slows down, all of that does.
struct Cost {
  static constexpr std::size_t kNoLimit = std::size_t{1} << 40;

  double seconds = 0;  ///< 0 while it is unknown.
  double overhead = 0;
  std::size_t max_samples = kNoLimit;

  double of(std::size_t samples) const { return seconds * (static_cast<double>(samples) + overhead); }
};

/// One rank's cost. It does not change until the measurements differ from it by more than their own scatter explains.
class CostEstimate {
 public:
  void add(double seconds, std::size_t samples);
  Cost cost() const { return cost_; }

 private:
  struct Measurement {
    double seconds;
    std::size_t samples;
  };

  /// The logarithms of the seconds for a sample.
  std::vector<double> levels() const;
  /// The overhead shows only when the share has changed. Without it, a small share would look slow and shrink further.
  bool refit_overhead(double scatter);
  bool has_jumped(double margin) const;

  std::deque<Measurement> window_;  ///< Since the last sudden change.
  std::deque<double>
      gaps_;  ///< Between neighbours. They show the scatter, and a change of level adds only one outlier.
  Cost cost_;
};

/// Counts that add up to `total`, so that the slowest rank is done soonest. None is 0, unless there are fewer samples
/// than ranks. An unknown cost is taken to be the median. The limits must leave room for the total.
std::vector<std::size_t> split_batch(std::size_t total, std::span<const Cost> costs);

}  // namespace hvd::detail
