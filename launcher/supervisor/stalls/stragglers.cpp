#include "launcher/supervisor/stalls/stragglers.hpp"

#include <algorithm>

namespace hvdrun {

double lower_median(std::vector<double> values) {
  const auto median = values.begin() + (std::ssize(values) - 1) / 2;
  std::nth_element(values.begin(), median, values.end());
  return *median;
}

bool is_straggler(double busy, double median_busy, double step) {
  return busy > median_busy + std::max(median_busy / 2, step / 10);
}

std::vector<int> stragglers(const RankStatuses& views) {
  const auto is_timed = [](const std::optional<wire::RankStatus>& view) {
    return view && view->progress.steps.done > 1 && view->state != wire::ProcessState::exited;
  };
  std::vector<double> busy;
  for (const auto& view : views) {
    if (is_timed(view)) busy.push_back(view.value().progress.steps.mean_busy);
  }
  if (busy.empty()) return {};
  const double median = lower_median(std::move(busy));

  std::vector<int> slow;
  for (const auto& view : views) {
    if (!is_timed(view)) continue;
    const protocol::StepProgress& steps = view.value().progress.steps;
    if (is_straggler(steps.mean_busy, median, steps.mean)) slow.push_back(view.value().rank);
  }
  return slow;
}

}  // namespace hvdrun
