#include "launcher/supervisor/phases/connecting_phase.hpp"

#include <fmt/core.h>

#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/outcomes.hpp"

namespace hvdrun {

ConnectingPhase::ConnectingPhase(JobContext& job)
    : job_(job),
      startup_(job.plan.placement, job.plan.start_timeout, job.plan.check_only, job.plan.seed, job.plan.max_logins) {}

Transition ConnectingPhase::advance() {
  if (startup_.is_over(job_.now)) return conclude();
  Actions actions;
  startup_.advance(job_.now, actions);
  job_.add(std::move(actions));
  return std::nullopt;
}

void ConnectingPhase::answered(int host, const wire::HostReport& report) {
  if (report.obstacle == wire::Obstacle::none) return startup_.answered(host);
  startup_.failed(host, {report.obstacle_text}, job_.now);
}

void ConnectingPhase::host_failed(int host, const LinkFailure& failure) {
  job_.say(action::Severity::detail, fmt::format("{}: {}", job_.hosts.label(host), failure.cause));
  job_.hosts.reports[host].reset();
  startup_.failed(host, failure, job_.now);
}

Transition ConnectingPhase::conclude() {
  const JobPlan& plan = job_.plan;
  const std::string program = plan.setup.command.empty() ? "" : plan.setup.command.front();
  const auto failure_of = [this](int host) { return startup_.failure_of(host); };
  const auto timeout = startup_.timed_out(job_.now) ? std::optional(plan.start_timeout) : std::nullopt;
  ToProbing next{
      start_outcome(job_.hosts.entries, failure_of, job_.hosts.reports, program, plan.trial_command, timeout)};
  for (const int host : plan.placement.all_hosts()) {
    if (!job_.hosts.reports[host]) job_.disconnect(host);
    next.problems.push_back(failure_of(host).value_or(LinkFailure{}).cause);
  }
  const JobOutcome& outcome = next.login_outcome;
  if (outcome.status == exit_status::kSuccess || plan.check_only) return next;
  return ToEnding{wire::Ending::finished, {outcome.status, "nothing was started, because " + outcome.report}};
}

}  // namespace hvdrun
