#include "launcher/supervisor/stalls/watchdog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "launcher/supervisor/stalls/stall_reports.hpp"

namespace hvdrun {
namespace {

constexpr Seconds kMaxWarningInterval{3600};

ExceededLimit fatal(const char* event, std::string headline, const std::string& details, Diagnosis diagnosis,
                    double seconds, Actions& actions) {
  actions.emplace_back(action::Log{action::Severity::error, headline + details});
  return {event, std::move(headline), std::move(diagnosis), seconds};
}

}  // namespace

action::LogEvent ExceededLimit::record() const {
  return {event,
          {{"culprits", diagnosis.culprits},
           {"waiting", diagnosis.waiting},
           {"operation", diagnosis.operation},
           {"seconds", seconds},
           {"message", headline}}};
}

Watchdog::Watchdog(const Timeouts& limits, const Placement& placement, Seconds now)
    : limits_(limits),
      placement_(placement),
      began_(now),
      timestamps_(placement.host_count() + 1),
      next_warning_(limits.stall_warning) {}

void Watchdog::update(int source, const wire::WaitTimes& clocks, Seconds now) {
  const auto beginning = [now](double age) { return age > 0 ? now - Seconds(age) : kNever; };
  timestamps_[source] = {beginning(clocks.stalled),
                         beginning(clocks.first_step),
                         beginning(clocks.later_step),
                         now - Seconds(clocks.since_timeouts_paused),
                         now - Seconds(clocks.since_first_step),
                         beginning(clocks.frozen),
                         beginning(clocks.blocked)};
}

Watchdog::Timestamps Watchdog::worst_timestamps() const {
  Timestamps worst;
  for (const Timestamps& times : timestamps_) {
    worst = {std::min(worst.stall_began, times.stall_began),
             std::min(worst.first_step_began, times.first_step_began),
             std::min(worst.later_step_began, times.later_step_began),
             std::max(worst.hold_ended, times.hold_ended),
             std::max(worst.first_step_ended, times.first_step_ended),
             std::min(worst.freeze_began, times.freeze_began),
             std::max(worst.last_block_began, times.last_block_began)};
  }
  return worst;
}

void Watchdog::review(Seconds now, Actions& actions) {
  const Timestamps worst = worst_timestamps();
  if (reported_stall_ && now - worst.stall_began < limits_.stall_warning) {
    const double seconds = (now - *reported_stall_).count();
    actions.emplace_back(
        action::Log{action::Severity::notice, fmt::format("the stall has cleared, after {}", duration_text(seconds))});
    actions.emplace_back(action::LogEvent{"stall_cleared", {{"seconds", seconds}}});
    reported_stall_.reset();
    next_warning_ = limits_.stall_warning;
  }
  const Seconds due = std::min(
      {worst.counted_stall_began() + std::min(next_warning_, limits_.stall_shutdown),
       deadlock_.query_due(worst.stall_began), std::max(worst.first_step_began, worst.hold_ended) + limits_.first_step,
       std::max({worst.later_step_began, worst.hold_ended, worst.first_step_ended}) + limits_.later_step});
  // A silent host's last report stays overdue, so queries need a minimum interval.
  query_due_ = std::max(due, last_query_ + std::min(limits_.keepalive(), Seconds(0.25)));
}

std::optional<ExceededLimit> Watchdog::check(const RankStatuses& views, Seconds now, Actions& actions) {
  last_query_ = now;
  deadlock_.observe(views, now);
  std::optional<ExceededLimit> exceeded = check_steps(views, true, now, actions);
  if (!exceeded) exceeded = check_steps(views, false, now, actions);
  if (!exceeded) exceeded = check_deadlock(views, actions);
  if (!exceeded) exceeded = check_stall(views, now, actions);
  if (!exceeded) review(now, actions);
  return exceeded;
}

std::optional<ExceededLimit> Watchdog::check_steps(const RankStatuses& views, bool first, Seconds now,
                                                   Actions& actions) const {
  const Timestamps worst = worst_timestamps();
  const Seconds limit = first ? limits_.first_step : limits_.later_step;
  if (now - std::max(worst.hold_ended, first ? -kNever : worst.first_step_ended) < limit) return std::nullopt;
  std::vector<int> overdue;
  std::vector<int> nearly;
  double longest = 0;
  for (const auto& view : views) {
    const Seconds age(!view ? 0 : first ? view->clocks.first_step : view->clocks.later_step);
    if (age >= limit) {
      overdue.push_back(view.value().rank);
    } else if (age >= 0.75 * limit) {
      nearly.push_back(view.value().rank);
    }
    longest = std::max(longest, age.count());
  }
  if (overdue.empty()) return std::nullopt;

  const Diagnosis diagnosis = diagnose_late_step(views, overdue, nearly);
  const auto has_allowance = [&](int rank) {
    const auto& view = views[rank];
    return view && view->progress.steps.is_first && view->state != wire::ProcessState::stopped &&
           now - began_ < limits_.first_step;
  };
  const std::vector<int>& culprits = diagnosis.culprits;
  if (!first && !culprits.empty() && std::ranges::all_of(culprits, has_allowance)) return std::nullopt;

  const std::string step =
      first ? "the first step" : fmt::format("step {}", views[overdue.front()].value().progress.steps.done + 1);
  const std::string cause = diagnosis.is_inconclusive ? "no rank has ended it, and some may only be waiting"
                            : culprits.empty()        ? fmt::format("{} does not end", diagnosis.operation)
                                                      : fmt::format("{} {} late", placement_.ranks_label(culprits),
                                                             culprits.size() == 1 ? "is" : "are");
  const std::string headline = fmt::format("{} has passed its limit of {} s ({}): {}", step, limit.count(),
                                           first ? "--first-iter-timeout" : "--timeout", cause);
  return fatal("step_limit", headline, diagnosis_details(placement_, views, diagnosis), diagnosis, longest, actions);
}

std::optional<ExceededLimit> Watchdog::check_deadlock(const RankStatuses& views, Actions& actions) const {
  if (!deadlock_.has_reached_limit()) return std::nullopt;
  std::vector<int> ranks(views.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const Diagnosis diagnosis = diagnose_wait(views, ranks);
  const std::string headline = "deadlock: " + stall_headline(placement_, diagnosis, diagnosis.seconds);
  return fatal("stall_shutdown", headline, diagnosis_details(placement_, views, diagnosis), diagnosis,
               diagnosis.seconds, actions);
}

std::string Watchdog::next_step() const {
  if (limits_.stall_shutdown != kNever) {
    return fmt::format("hvdrun waits until it has lasted {} s", limits_.stall_shutdown.count());
  }
  if (deadlock_.length() && limits_.deadlock != kNever) {
    return fmt::format("every rank waits, so hvdrun ends the job if nothing moves for {:g} s",
                       limits_.deadlock.count());
  }
  return "hvdrun keeps waiting; --stall-check-shutdown-time-seconds would set a limit";
}

std::optional<ExceededLimit> Watchdog::check_stall(const RankStatuses& views, Seconds now, Actions& actions) {
  const Seconds threshold = std::min(next_warning_, limits_.stall_shutdown);
  std::vector<int> stalled;
  double longest = 0;
  for (const auto& view : views) {
    if (!view || Seconds(view->clocks.stalled) < threshold) continue;
    stalled.push_back(view->rank);
    longest = std::max(longest, view->clocks.stalled);
  }
  const Seconds length = std::min(Seconds(longest), now - worst_timestamps().counted_stall_began());
  if (length < threshold) return std::nullopt;

  const Diagnosis diagnosis = diagnose_wait(views, stalled);
  if (diagnosis.operation.empty() && diagnosis.culprits.empty()) return std::nullopt;
  const std::string headline = "stall: " + stall_headline(placement_, diagnosis, longest);
  const std::string details = diagnosis_details(placement_, views, diagnosis);
  if (length >= limits_.stall_shutdown) {
    return fatal("stall_shutdown", headline + " (--stall-check-shutdown-time-seconds)", details, diagnosis, longest,
                 actions);
  }
  actions.emplace_back(
      action::Log{action::Severity::notice, fmt::format("{}{}\n  {}", headline, details, next_step())});
  actions.emplace_back(ExceededLimit{"stall", headline, diagnosis, longest}.record());
  if (!reported_stall_) {
    reported_stall_ = now - Seconds(longest);
    new_stall_ = diagnosis.culprits;
  }
  next_warning_ = length + std::min(length, kMaxWarningInterval);
  return std::nullopt;
}

}  // namespace hvdrun
