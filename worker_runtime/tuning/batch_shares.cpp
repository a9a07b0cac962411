#include "worker_runtime/tuning/batch_shares.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <queue>

#include "worker_runtime/tuning/median.hpp"

namespace hvd::detail {
namespace {

// A short window follows a sudden change, and a long one finds a small difference.
constexpr std::size_t kShortWindow = 7;
constexpr std::size_t kLongWindow = 64;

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
  if (logarithms_.size() < kShortWindow) return;
  if (adopt_if_off(kShortWindow, 5, 0.25)) {
    // The median has moved once most of the window is past the change.
    logarithms_.erase(logarithms_.begin(), logarithms_.end() - (kShortWindow + 1) / 2);
  } else {
    adopt_if_off(logarithms_.size(), 3.5, 0.04);
  }
}

bool CostEstimate::adopt_if_off(std::size_t count, double standard_errors, double margin) {
  // Both for a normal distribution.
  constexpr double kErrorOfAMedian = 1.253;
  constexpr double kDeviationPerGap = 1.483 / std::numbers::sqrt2;
  const double level = median({logarithms_.end() - static_cast<std::ptrdiff_t>(count), logarithms_.end()});
  const double error =
      kErrorOfAMedian * kDeviationPerGap * median({gaps_.begin(), gaps_.end()}) / std::sqrt(static_cast<double>(count));
  if (cost_ > 0 && std::abs(level - std::log(cost_)) <= std::max(standard_errors * error, margin)) return false;
  cost_ = std::exp(level);
  return true;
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
