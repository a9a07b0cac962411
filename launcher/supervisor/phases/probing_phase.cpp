#include "launcher/supervisor/phases/probing_phase.hpp"

#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/outcomes.hpp"

namespace hvdrun {

ProbingPhase::ProbingPhase(JobContext& job, ToProbing logins) : job_(job), logins_(std::move(logins)) {
  if (job.links.in_use() > 0) prober_.emplace(job, job.hosts.entries, job.hosts.reports, job.plan.known_network);
}

Transition ProbingPhase::advance() {
  if (!prober_) return conclude_check({.chosen = std::vector<InterfaceAddress>(job_.hosts.size())});
  const auto outcome = prober_->outcome();
  if (!outcome) return std::nullopt;
  return job_.plan.check_only ? conclude_check(*outcome) : conclude(*outcome);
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
  job_.add(action::ShowChecks{std::move(report)});
  if (logins_.login_outcome.status != exit_status::kSuccess || outcome.works()) {
    return ToEnding{wire::Ending::finished, logins_.login_outcome};
  }
  return ToEnding{wire::Ending::finished, {exit_status::kLaunchFailure, "the hosts cannot all reach each other"}};
}

}  // namespace hvdrun
