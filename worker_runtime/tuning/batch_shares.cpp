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
// As logarithms.
constexpr double kLeastJump = 0.2;
constexpr double kLeastChange = 0.04;
// For a normal distribution.
constexpr double kErrorOfAMedian = 1.253;
constexpr double kDeviationPerGap = 1.483 / std::numbers::sqrt2;

void append(std::deque<double>& window, double value) {
  window.push_back(value);
  if (window.size() > kLongWindow) window.pop_front();
}

std::vector<double> with_guesses(std::span<const double> costs) {
  const auto is_unknown = [](double cost) { return !std::isnormal(cost) || cost < 0; };
  std::vector<double> known(costs.begin(), costs.end());
  std::erase_if(known, is_unknown);
  std::vector<double> all(costs.begin(), costs.end());
  std::replace_if(all.begin(), all.end(), is_unknown, known.empty() ? 1 : median(known));
  return all;
}

}  // namespace

void CostEstimate::add(double seconds, std::size_t samples) {
  if (samples == 0) return;
  const double logarithm = std::log(std::max(seconds, 1e-9) / static_cast<double>(samples));
  if (!logarithms_.empty()) append(gaps_, std::abs(logarithm - logarithms_.back()));
  append(logarithms_, logarithm);
  if (std::ssize(logarithms_) < kShortWindow) return;
  const double scatter = kDeviationPerGap * median({gaps_.begin(), gaps_.end()});
  if (cost_ > 0 && has_jumped(std::max(2 * scatter, kLeastJump))) {
    logarithms_.erase(logarithms_.begin(), logarithms_.end() - kShortWindow);
  }
  const double level = median({logarithms_.begin(), logarithms_.end()});
  const double error = kErrorOfAMedian * scatter / std::sqrt(static_cast<double>(logarithms_.size()));
  if (cost_ == 0 || std::abs(level - std::log(cost_)) > std::max(3.5 * error, kLeastChange)) cost_ = std::exp(level);
}

bool CostEstimate::has_jumped(double margin) const {
  const double present = std::log(cost_);
  const auto holds_for_nearly_all = [this](auto condition) {
    return std::count_if(logarithms_.end() - kShortWindow, logarithms_.end(), condition) >= kShortWindow - 1;
  };
  return holds_for_nearly_all([&](double value) { return value > present + margin; }) ||
         holds_for_nearly_all([&](double value) { return value < present - margin; });
}

std::vector<std::size_t> share_out(std::size_t total, std::span<const double> costs) {
  const std::vector<double> cost = with_guesses(costs);
  const double all_speed =
      std::accumulate(cost.begin(), cost.end(), 0.0, [](double sum, double one) { return sum + 1 / one; });
  // In proportion, but for a few that are left for rounding and for the minimum. Those go one by one to the rank that
  // would be done first.
  const double spare = total >= cost.size() ? static_cast<double>(total - cost.size()) * (1 - 1e-12) : 0;
  const std::size_t least = total >= cost.size() ? 1 : 0;
  using Offer = std::pair<double, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  std::vector<std::size_t> counts;
  for (const double own : cost) {
    counts.push_back(std::max(static_cast<std::size_t>(spare / own / all_speed), least));
    offers.emplace(own * static_cast<double>(counts.back() + 1), counts.size() - 1);
  }
  for (std::size_t left = total - std::reduce(counts.begin(), counts.end()); left > 0; --left) {
    const std::size_t rank = offers.top().second;
    offers.pop();
    if (++counts[rank]; least > 0) offers.emplace(cost[rank] * static_cast<double>(counts[rank] + 1), rank);
  }
  return counts;
}

}  // namespace hvd::detail
