#include "launcher/supervisor/stragglers.hpp"

#include <algorithm>

namespace hvdrun {

std::vector<int> stragglers(const RankViews& views) {
  const auto is_timed = [](const std::optional<wire::RankView>& view) {
    return view && view->progress.steps.done > 1 && view->state != wire::ProcessState::exited;
  };
  std::vector<double> busy;
  for (const auto& view : views) {
    if (is_timed(view)) busy.push_back(view.value().progress.steps.mean_busy);
  }
  if (busy.empty()) return {};
  const auto median = busy.begin() + (std::ssize(busy) - 1) / 2;
  std::nth_element(busy.begin(), median, busy.end());

  std::vector<int> slow;
  for (const auto& view : views) {
    if (!is_timed(view)) continue;
    const protocol::StepProgress& steps = view.value().progress.steps;
    if (steps.mean_busy > *median + std::max(*median / 2, steps.mean / 10)) slow.push_back(view.value().rank);
  }
  return slow;
}

}  // namespace hvdrun
