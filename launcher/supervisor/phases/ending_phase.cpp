#include "launcher/supervisor/phases/ending_phase.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"

namespace hvdrun {

EndingPhase::EndingPhase(JobContext& job, JobRanks& ranks, ToEnding order)
    : job_(job),
      ranks_(ranks),
      outcome_(std::move(order.outcome)),
      decision_(std::move(order.decision)),
      timeout_(kShutdownSlack + Seconds(ranks.generations() > 0 ? job.plan.setup.grace_seconds : 0)),
      last_progress_(job.now) {
  if (ranks.generations() > 0) ranks.generation().stop();
  ranks.advance();
  for (const int host : job.links.with(LinkState::opening)) job.disconnect(host);
  for (const int host : job.links.silent_for(std::max(3 * job.plan.limits.keepalive(), Seconds(1))))
    silent_hosts_.insert(host);
  job.send_to_all(wire::End{order.how});
}

Seconds EndingPhase::next_deadline() const {
  const HostLinks& links = job_.links;
  if (links.leaving() == links.in_use()) return last_progress_ + kClosingTime;
  const auto silent = std::ranges::count_if(silent_hosts_, [&](int host) { return links[host] == LinkState::open; });
  const bool waits_only_for_silent = links.leaving() + silent == links.in_use();
  return last_progress_ + (waits_only_for_silent ? std::min(timeout_, kShutdownSlack) : timeout_);
}

void EndingPhase::link_closed(int host, const LinkFailure& failure) {
  const bool had_ranks = ranks_.host_lost(host, failure);
  if (!had_ranks || outcome_.status != exit_status::kSuccess) return;
  job_.log(action::Severity::notice,
           fmt::format("lost {} after its ranks had finished, perhaps with the end of their output: {}",
                       job_.hosts.label(host), failure.cause));
}

void EndingPhase::kill_ranks() {
  job_.send_to_all(wire::End{wire::Ending::kill});
  timeout_ = std::min(timeout_, job_.now - last_progress_ + kShutdownSlack / 2);
}

void EndingPhase::driver_failed(const JobOutcome& outcome) {
  if (outcome_.status == exit_status::kSuccess) outcome_ = outcome;
}

void EndingPhase::finish() {
  for (const int host : job_.links.with(LinkState::open)) unconfirmed_hosts_.push_back(host);
  if (!unconfirmed_hosts_.empty()) {
    job_.log(action::Severity::error,
             fmt::format("{} did not confirm that the job has ended there; processes may be left",
                         job_.hosts.labels(unconfirmed_hosts_)));
  }
  for (const int host : unconfirmed_hosts_) {
    if (const auto position = ranks_.workers().position_of(host)) ranks_.generation().mark_unconfirmed(*position);
  }
  for (int host = 0; host < job_.hosts.size(); ++host) job_.disconnect(host);
  if (ranks_.generations() > 0) outcome_ = ranks_.generation().conclude(std::move(outcome_));
  if (decision_.status) {
    outcome_ = {*decision_.status, fmt::format("{}\n{}", trim(outcome_.report), decision_.why)};
  } else if (!decision_.why.empty()) {
    job_.log(action::Severity::error, decision_.why);
  }
  outcome_.report.erase(0, outcome_.report.find_first_not_of('\n'));
  ranks_.advance();
  ranks_.report_goodput(outcome_.status != exit_status::kSuccess);
  job_.add(action::Finish{outcome_});
}

}  // namespace hvdrun
