#include "worker_runtime/tuning/batch_shares.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <queue>

#include "worker_runtime/tuning/median.hpp"

namespace hvd::detail {
namespace {

// A short window follows a sudden change, and a long one finds a small difference.
constexpr std::ptrdiff_t kShortWindow = 7;
constexpr std::size_t kLongWindow = 64;
/// The steps needed with each of two shares. Fewer than the short window, or a wrong overhead would look like a jump.
constexpr std::ptrdiff_t kStepsForOverhead = 5;
/// In shares. A step that does not depend on the share at all must still have a slope.
constexpr double kMaxOverhead = 20;
/// A rank with a smaller share gets an optimistic cost, or rounding would keep its share from ever changing again.
constexpr double kTinyShare = 16;
// As logarithms.
constexpr double kMinJump = 0.2;
constexpr double kMinChange = 0.04;
// For a normal distribution.
constexpr double kErrorOfAMedian = 1.253;
constexpr double kDeviationPerGap = 1.483 / std::numbers::sqrt2;

template <class T>
void append(std::deque<T>& window, T value) {
  window.push_back(value);
  if (window.size() > kLongWindow) window.pop_front();
}

/// How far off a median of so many values can be by chance.
double tolerance(double scatter, double count) {
  return std::max(3.5 * kErrorOfAMedian * scatter / std::sqrt(count), kMinChange);
}

std::vector<Cost> with_median_for_unknown(std::span<const Cost> costs, std::size_t share) {
  const auto is_unknown = [](const Cost& cost) { return !std::isnormal(cost.seconds); };
  std::vector<Cost> known(costs.begin(), costs.end());
  std::erase_if(known, is_unknown);
  std::ranges::stable_sort(known, {}, [share](const Cost& cost) { return cost.of(share); });
  std::vector<Cost> all(costs.begin(), costs.end());
  const Cost typical = known.empty() ? Cost{1} : known[known.size() / 2];
  for (Cost& cost : all) {
    if (is_unknown(cost)) cost = {typical.seconds, typical.overhead, cost.max_samples};
  }
  return all;
}

/// The most that each rank gets done within the longest time for which that is no more than `total`.
std::vector<std::size_t> counts_within(std::size_t total, const std::vector<Cost>& costs) {
  std::vector<std::size_t> counts(costs.size());
  const auto fill = [&](double time) {
    std::ranges::transform(costs, counts.begin(), [&](const Cost& cost) {
      const auto most = static_cast<double>(std::min(total, cost.max_samples));
      return static_cast<std::size_t>(std::clamp(time / cost.seconds - cost.overhead, 1.0, most));
    });
    return std::reduce(counts.begin(), counts.end());
  };
  double enough = 0;
  for (const Cost& cost : costs) enough = std::max(enough, cost.of(total));
  double time = 0;
  for (int halvings = 1; halvings < 64; ++halvings) {
    if (const double longer = time + std::ldexp(enough, -halvings); fill(longer) <= total) time = longer;
  }
  fill(time);
  return counts;
}

}  // namespace

void CostEstimate::add(double seconds, std::size_t samples) {
  if (samples == 0) return;
  const Measurement latest{std::max(seconds, 1e-9), samples};
  if (!window_.empty()) {
    const Cost unit{1, cost_.overhead};
    const double expected = window_.back().seconds * unit.of(samples) / unit.of(window_.back().samples);
    append(gaps_, std::abs(std::log(latest.seconds / expected)));
  }
  append(window_, latest);
  if (std::ssize(window_) < kShortWindow) return;
  const double scatter = kDeviationPerGap * median({gaps_.begin(), gaps_.end()});
  bool is_new = cost_.seconds == 0 || refit_overhead(scatter);
  if (!is_new && has_jumped(std::max(2 * scatter, kMinJump))) {
    window_.erase(window_.begin(), window_.end() - kShortWindow);
    if (static_cast<double>(samples) < kTinyShare) cost_.overhead = std::max(cost_.overhead, kTinyShare);
    is_new = true;
  }
  const double level = median(levels());
  if (is_new || std::abs(level - std::log(cost_.seconds)) > tolerance(scatter, static_cast<double>(window_.size()))) {
    cost_.seconds = std::exp(level);
  }
}

std::vector<double> CostEstimate::levels() const {
  std::vector<double> all(window_.size());
  std::ranges::transform(window_, all.begin(), [this](const Measurement& one) {
    return std::log(one.seconds / Cost{1, cost_.overhead}.of(one.samples));
  });
  return all;
}

bool CostEstimate::refit_overhead(double scatter) {
  if (std::ssize(window_) < 2 * kStepsForOverhead) return false;
  const auto change = window_.end() - kStepsForOverhead;
  const auto before = static_cast<double>((change - 1)->samples);
  const auto after = static_cast<double>(change->samples);
  std::vector<double> former;
  std::vector<double> latter;
  for (auto one = change - kStepsForOverhead; one != window_.end(); ++one) {
    if (before == after || static_cast<double>(one->samples) != (one < change ? before : after)) return false;
    (one < change ? former : latter).push_back(one->seconds);
  }
  const double ratio = median(latter) / median(former);
  const double expected = (after + cost_.overhead) / (before + cost_.overhead);
  const double margin = tolerance(scatter, kStepsForOverhead / 2.0);
  // If the share has hardly changed, an unexpected step time comes from the speed, not from the overhead.
  if (std::abs(std::log(ratio / expected)) <= margin || std::abs(std::log(after / before)) <= margin) return false;
  const double most = kMaxOverhead * std::max(before, after);
  const bool has_slope = (ratio - 1) * (after - before) > 0;
  cost_.overhead = has_slope ? std::clamp((after - ratio * before) / (ratio - 1), 0.0, most) : most;
  window_.erase(window_.begin(), change - kStepsForOverhead);
  return true;
}

bool CostEstimate::has_jumped(double margin) const {
  const std::vector<double> all = levels();
  const double present = std::log(cost_.seconds);
  const auto holds_for_nearly_all = [&](auto condition) {
    return std::count_if(all.end() - kShortWindow, all.end(), condition) >= kShortWindow - 1;
  };
  return holds_for_nearly_all([&](double level) { return level > present + margin; }) ||
         holds_for_nearly_all([&](double level) { return level < present - margin; });
}

std::vector<std::size_t> split_batch(std::size_t total, std::span<const Cost> costs) {
  const std::vector<Cost> cost = with_median_for_unknown(costs, total / costs.size() + 1);
  const bool is_one_for_each = total >= cost.size();
  std::vector<std::size_t> counts =
      is_one_for_each ? counts_within(total, cost) : std::vector<std::size_t>(cost.size());
  // The few that are left go one by one to the rank that would be done first.
  using Offer = std::pair<double, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer = [&](std::size_t rank) {
    if (counts[rank] < cost[rank].max_samples) offers.emplace(cost[rank].of(counts[rank] + 1), rank);
  };
  for (std::size_t rank = 0; rank < cost.size(); ++rank) offer(rank);
  for (std::size_t left = total - std::reduce(counts.begin(), counts.end()); left > 0; --left) {
    const std::size_t rank = offers.top().second;
    offers.pop();
    ++counts[rank];
    if (is_one_for_each) offer(rank);
  }
  return counts;
}

}  // namespace hvd::detail
