#include "launcher/history/straggler_tally.hpp"

#include <algorithm>
#include <utility>

#include "launcher/supervisor/stalls/stragglers.hpp"

namespace hvdrun {

std::vector<int> StragglerTally::add(const std::vector<wire::StepInterval>& row) {
  constexpr int kRowsForStraggler = 3;
  ranks_.resize(std::max(ranks_.size(), row.size()));
  std::vector<double> busy;
  for (const wire::StepInterval& steps : row) {
    if (steps.count > 0) busy.push_back(steps.busy / static_cast<double>(steps.count));
  }
  if (2 * busy.size() <= row.size()) return {};
  const double median = lower_median(std::move(busy));

  std::vector<int> found;
  for (int number = 0; number < std::ssize(row); ++number) {
    const wire::StepInterval& steps = row[number];
    const auto count = static_cast<double>(steps.count);
    Rank& rank = ranks_[number];
    if (steps.count == 0) continue;
    if (!is_straggler(steps.busy / count, median, steps.seconds / count)) {
      rank = rank.is_straggler ? rank : Rank{};
      continue;
    }
    ++rank.rows_running;
    rank.steps += count;
    rank.seconds += steps.seconds;
    rank.busy += steps.busy;
    rank.median_busy += median * count;
    if (rank.rows_running >= kRowsForStraggler && !std::exchange(rank.is_straggler, true)) found.push_back(number);
  }
  return found;
}

}  // namespace hvdrun
