#include "launcher/supervisor/phases/probing_phase.hpp"

#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/outcomes.hpp"

namespace hvdrun {

ProbingPhase::ProbingPhase(JobContext& job, ToProbing logins) : job_(job), logins_(std::move(logins)) {
  if (job.links.in_use() > 0) prober_.emplace(job, job.hosts.entries, job.hosts.reports, job.plan.known_network);
}

Transition ProbingPhase::advance() {
  if (!prober_) return conclude_check({.chosen = std::vector<InterfaceAddress>(job_.hosts.size())});
  if (!measurer_) {
    const auto outcome = prober_->outcome();
    if (!outcome) return std::nullopt;
    if (!job_.plan.check_only) return conclude(*outcome);
    if (!job_.plan.setup.measures) return conclude_check(*outcome);
    measured_network_ = *outcome;
    measurer_.emplace(job_, outcome->chosen);
  }
  return measurer_->advance() ? conclude_check(measured_network_) : std::nullopt;
}

Seconds ProbingPhase::next_deadline() const {
  if (measurer_) return measurer_->next_deadline();
  return prober_ ? prober_->next_deadline() : kNever;
}

Transition ProbingPhase::conclude(const NetworkChoice::Outcome& outcome) {
  const Placement& placement = job_.plan.placement;
  if (!outcome.works()) {
    return ToEnding{wire::Ending::finished, network_failed(job_, outcome)};
  }
  if (auto known = prober_.value().choice_to_cache(outcome)) job_.add(action::RememberNetwork{std::move(*known)});
  job_.hosts.addresses = outcome.chosen;
  job_.send(placement.all_hosts(), wire::CloseProbes{});
  ToRunning next;
  const int ranks = job_.plan.unsized_recovery ? job_.recovery.initial_ranks : placement.rank_count();
  int placed = 0;
  for (int host = 0; host < placement.host_count() && placed < ranks; ++host) {
    next.shares.push_back({host, std::min(job_.hosts.entries[host].slots, ranks - placed)});
    placed += next.shares.back().count;
  }
  if (placed < ranks) return ToEnding{wire::Ending::finished, too_few_slots(ranks, placed)};
  if (const std::string problem = job_.plan.missing_rank(ranks); !problem.empty()) {
    return ToEnding{wire::Ending::finished, {exit_status::kUsage, problem}};
  }
  return next;
}

Transition ProbingPhase::conclude_check(const NetworkChoice::Outcome& outcome) {
  const HostReports& reports = job_.hosts.reports;
  CheckReport report{.broken_paths = outcome.broken};
  for (const int host : job_.plan.placement.all_hosts()) {
    report.hosts.push_back({reports[host], logins_.problems[host], outcome.chosen[host]});
  }
  for (const int host : outcome.without_candidate) {
    report.hosts[host].problem = why_no_candidate(reports[host].value(), job_.plan.interfaces);
  }
  if (measurer_) {
    report.measurements = measurer_->measurements();
    report.findings = findings_in(measurer_->measurements(), [this](int host) { return job_.hosts.label(host); });
  }
  const std::size_t findings = report.findings.size();
  job_.add(action::ShowChecks{std::move(report)});
  if (logins_.login_outcome.status != exit_status::kSuccess || (outcome.works() && findings == 0)) {
    return ToEnding{wire::Ending::finished, logins_.login_outcome};
  }
  const std::string why =
      outcome.works() ? "--measure has " + counted(findings, "finding") : "the hosts cannot all reach each other";
  return ToEnding{wire::Ending::finished, {exit_status::kLaunchFailure, why}};
}

}  // namespace hvdrun
