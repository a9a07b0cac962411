#include "launcher/supervisor/recovery/recovery_policy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "launcher/base/exit_status.hpp"

namespace hvdrun {
namespace {

constexpr Seconds kMaxRestartDelay{30};

}  // namespace

RecoveryPolicy::Decision RecoveryPolicy::decide_after_failure(const GenerationFailure& summary) {
  if (is_no_restart_status(summary.status))
    return {.why = fmt::format("no restart after status {} (--no-restart-on)", summary.status)};
  if (summary.made_progress) {
    failures_in_a_row_ = 0;
    restarts_in_a_row_ = 0;
  }
  if (!summary.is_lost_host && !summary.is_fault_of_new_hosts) ++failures_in_a_row_;

  std::string why;
  if (summary.some_rank_finished) {
    why = "other ranks have finished already";
  } else if (summary.every_rank_failed) {
    why = "every rank has failed, so the fault is likely the program's and not a host's";
  } else if (failures_in_a_row_ >= kCrashLoop) {
    why = fmt::format(
        "the job has failed {} times without progress, so the fault is likely the program's and not a host's",
        failures_in_a_row_);
  } else if (rules_.is_elastic) {
    return resize();
  }

  if (restarts_ == rules_.max_restarts) {
    return {.why =
                restarts_ > 0 ? fmt::format("no restart is left (--max-restarts {})", restarts_) : "giving up: " + why};
  }
  ++restarts_;
  const Seconds back_off(restarts_in_a_row_ == 0 ? 0 : std::pow(2.0, restarts_in_a_row_ - 1));
  ++restarts_in_a_row_;
  return {Decision::Kind::restart, rules_.restart_delay.value_or(std::min(back_off, kMaxRestartDelay))};
}

bool RecoveryPolicy::is_no_restart_status(int status) const {
  return std::ranges::find(rules_.no_restart_statuses, status) != rules_.no_restart_statuses.end();
}

RecoveryPolicy::Decision RecoveryPolicy::resize() {
  if (!may_resize()) {
    return {.why = fmt::format("the job would have to resize, but has reached --reset-limit {}", resets_),
            .status = exit_status::kLaunchFailure};
  }
  ++resets_;
  return {Decision::Kind::resize, rules_.restart_delay.value_or(Seconds())};
}

}  // namespace hvdrun
