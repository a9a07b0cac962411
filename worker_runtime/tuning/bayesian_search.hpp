#pragma once

#include <cstdint>
#include <random>

#include "worker_runtime/tuning/gaussian_process.hpp"

namespace hvd::detail {

/// Looks for the maximum of a noisy function on the unit cube. After a few points that are spread out, it proposes
/// the one with the greatest expected improvement under a Gaussian process.
class BayesianSearch {
 public:
  /// By axis, how many evenly spaced values it has, from 0 to 1; at least two. `noise` is a fraction of the deviation
  /// of all scores.
  BayesianSearch(std::vector<int> levels, double noise, std::uint64_t seed);

  void add(Point point, double score);
  /// One that has not been added, while it finds such.
  Point propose();

 private:
  std::vector<Point> new_candidates();
  Point farthest(const std::vector<Point>& candidates) const;
  Point with_best_expected_improvement(const std::vector<Point>& candidates) const;

  std::vector<int> levels_;
  double noise_;
  std::mt19937_64 random_;
  std::vector<Point> points_;
  std::vector<double> scores_;
};

}  // namespace hvd::detail
