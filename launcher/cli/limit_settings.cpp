#include "launcher/cli/limit_settings.hpp"

#include <fmt/core.h>

namespace hvdrun {
namespace {

constexpr std::string_view kWarningFlag = "--stall-check-warning-time-seconds";
constexpr std::string_view kShutdownFlag = "--stall-check-shutdown-time-seconds";
/// Every collective is pending for a moment, so a shorter warning time would report them all.
constexpr Seconds kShortestStall{0.1};
constexpr double kDeadlockWarningTimes = 10;

Seconds limit_or_never(const OptionValues& values, std::string_view name) {
  const double seconds = values.number(name).value_or(0);
  return seconds > 0 ? Seconds(seconds) : kNever;
}

}  // namespace

Timeouts read_limits(OptionValues values, const Environment& inherited, const Environment& assigned,
                     std::vector<std::string>& warnings) {
  const auto variable_of = [&](std::string_view flag) {
    const std::string_view name = option_named(flag).variable;
    return lookup(assigned.contains(name) ? assigned : inherited, name);
  };
  for (const std::string_view flag : {kWarningFlag, kShutdownFlag}) {
    if (const auto text = variable_of(flag)) values.set_from_variable(flag, option_named(flag).variable, *text);
  }
  Timeouts limits{.stall_warning = std::max(Seconds(values.number(kWarningFlag).value()), kShortestStall),
                  .stall_shutdown = limit_or_never(values, kShutdownFlag),
                  .first_step = limit_or_never(values, "--first-iter-timeout"),
                  .later_step = limit_or_never(values, "--timeout"),
                  .step_timeouts_without_libhvd = values.given("--first-iter-timeout") || values.given("--timeout"),
                  .is_later_step_given = values.given("--timeout"),
                  .job = limit_or_never(values, "--job-timeout"),
                  .host = limit_or_never(values, "--host-timeout")};

  if (!values.given("--first-iter-timeout")) limits.first_step = std::max(limits.first_step, limits.later_step);
  const bool is_off = variable_of("--stall-check").value_or("0") != "0";
  const bool is_shutdown_off = values.number(kShutdownFlag) == 0;
  if (limits.stall_shutdown != kNever && (is_off || limits.stall_shutdown < limits.stall_warning)) {
    const std::string why =
        is_off ? "the stall check is off"
               : fmt::format("it is less than {} {}. Lower that too", kWarningFlag, limits.stall_warning.count());
    warnings.push_back(fmt::format("{} {} can never act: {}", kShutdownFlag, limits.stall_shutdown.count(), why));
    limits.stall_shutdown = kNever;
  }
  if (is_off) limits.stall_warning = kNever;
  if (limits.stall_shutdown == kNever && !is_shutdown_off)
    limits.deadlock = kDeadlockWarningTimes * limits.stall_warning;
  return limits;
}

}  // namespace hvdrun
