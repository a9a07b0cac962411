#include "worker_runtime/tuning/bayesian_search.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace hvd::detail {
namespace {

constexpr std::size_t kSpreadPoints = 4;
constexpr int kCandidates = 512;
/// A fit takes cubic time, during which the training waits.
constexpr std::size_t kMaxPointsKept = 96;
/// Improvements count from this far above the best.
constexpr double kImprovementMargin = 0.01;

std::vector<double> standardised(std::vector<double> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::reduce(values.begin(), values.end()) / count;
  for (double& value : values) value -= mean;
  const double deviation = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count);
  for (double& value : values) value = deviation > 0 ? value / deviation : 0;
  return values;
}

double expected_improvement(GaussianProcess::Prediction prediction, double best) {
  const double gain = prediction.mean - best - kImprovementMargin;
  if (prediction.deviation <= 0) return std::max(gain, 0.0);
  const double z = gain / prediction.deviation;
  const double density = std::exp(-0.5 * z * z) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return gain * 0.5 * std::erfc(-z / std::numbers::sqrt2) + prediction.deviation * density;
}

template <class Score>
Point with_greatest(const std::vector<Point>& candidates, Score score_of) {
  std::vector<double> merits(candidates.size());
  std::transform(candidates.begin(), candidates.end(), merits.begin(), score_of);
  return candidates[std::max_element(merits.begin(), merits.end()) - merits.begin()];
}

}  // namespace

BayesianSearch::BayesianSearch(std::vector<int> levels, double noise, std::uint64_t seed)
    : levels_(std::move(levels)), noise_(noise), random_(seed) {}

void BayesianSearch::add(Point point, double score) {
  if (points_.size() == kMaxPointsKept) {
    points_.erase(points_.begin());
    scores_.erase(scores_.begin());
  }
  points_.push_back(std::move(point));
  scores_.push_back(score);
}

Point BayesianSearch::propose() {
  const std::vector<Point> candidates = new_candidates();
  return points_.size() < kSpreadPoints ? farthest(candidates) : with_best_expected_improvement(candidates);
}

std::vector<Point> BayesianSearch::new_candidates() {
  std::vector<Point> candidates;
  for (int drawn = 1; drawn <= kCandidates; ++drawn) {
    Point point;
    for (const int levels : levels_) point.push_back(static_cast<double>(random_() % levels) / (levels - 1));
    const bool is_new = std::find(points_.begin(), points_.end(), point) == points_.end();
    if (is_new || (drawn == kCandidates && candidates.empty())) candidates.push_back(std::move(point));
  }
  return candidates;
}

/// From the points so far, and from the cube's faces, where half of a point's neighbourhood would be wasted.
Point BayesianSearch::farthest(const std::vector<Point>& candidates) const {
  return with_greatest(candidates, [this](const Point& candidate) {
    double nearest = std::numeric_limits<double>::infinity();
    for (const Point& point : points_) {
      const auto squared_gap = [](double a, double b) { return (a - b) * (a - b); };
      nearest = std::min(nearest, std::sqrt(std::inner_product(point.begin(), point.end(), candidate.begin(), 0.0,
                                                               std::plus(), squared_gap)));
    }
    for (std::size_t axis = 0; axis < levels_.size(); ++axis) {
      const double to_face = 0.5 - std::abs(candidate[axis] - 0.5);
      if (levels_[axis] > 2) nearest = std::min(nearest, 3 * to_face);
    }
    return nearest;
  });
}

Point BayesianSearch::with_best_expected_improvement(const std::vector<Point>& candidates) const {
  const GaussianProcess process(points_, standardised(scores_), noise_);
  // The best score itself is partly luck.
  double best = -std::numeric_limits<double>::infinity();
  for (const Point& point : points_) best = std::max(best, process.at(point).mean);
  return with_greatest(candidates, [&](const Point& point) { return expected_improvement(process.at(point), best); });
}

}  // namespace hvd::detail
