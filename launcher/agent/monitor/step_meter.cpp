#include "launcher/agent/monitor/step_meter.hpp"

#include <algorithm>

namespace hvdrun {

wire::StepInterval StepMeter::advance(const protocol::StepProgress& steps, double now) {
  if (steps.done == done_) return {};
  // A new session counts from 0 again.
  const bool is_first = done_ == 0 || steps.done < done_;
  const double end = now - std::min(steps.since_last, now - last_end_);
  const std::uint64_t count = is_first ? steps.done : steps.done - done_;
  const auto times_count = [count](double each) { return std::max(each, 0.0) * static_cast<double>(count); };
  const double seconds = is_first ? times_count(steps.mean) : end - last_end_;
  const double busy = std::min(times_count(steps.mean_busy), seconds);
  done_ = steps.done;
  last_end_ = end;
  return {count, seconds, busy, std::min(times_count(steps.mean - steps.mean_busy), seconds - busy)};
}

}  // namespace hvdrun
