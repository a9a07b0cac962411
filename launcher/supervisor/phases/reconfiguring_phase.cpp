#include "launcher/supervisor/phases/reconfiguring_phase.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/outcomes.hpp"
#include "launcher/supervisor/phases/connecting_phase.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"

namespace hvdrun {
namespace {

constexpr Seconds kShortDelay{1};

}  // namespace

ReconfiguringPhase::ReconfiguringPhase(JobContext& job, JobRanks& ranks, Recovery& recovery, ToReconfiguring change)
    : job_(job), ranks_(ranks), recovery_(recovery), change_(std::move(change)) {
  if (is_first_launch()) return;
  ranks.advance();
  if (change_.follows_failure()) ranks.note_fault();
  if (change_.follows_failure())
    announce_at_ = change_.restart_at > job.now + kShortDelay ? job.now : job.now + kShortDelay;
  if (ranks.has_made_progress() || change_.has_stopped_at_commit) recovery.note_progress();
  // Retire comes before GenerationOver, so that a retiring worker does not report the latter as an error.
  WorkerTable& workers = ranks.workers();
  workers.retire_ranks(change_.culprits);
  workers.retire_surplus(workers.shares(), false);
  job.send(ranks.hosts(),
           protocol::GenerationOver{change_.follows_failure() ? change_.failure : "the job is resizing"});
}

Transition ReconfiguringPhase::advance() {
  WorkerTable& workers = ranks_.workers();
  if (workers.is_state_lost() && job_.has_checkpoint) workers.forget_state();
  if (workers.is_state_lost()) {
    return ToEnding{wire::Ending::stop,
                    {exit_status::kLaunchFailure,
                     fmt::format("{}\nno copy of the committed state is left, since all that held one have been lost. "
                                 "Starting again would begin at step 0, so the job ends",
                                 change_.failure)}};
  }
  const int max_ranks = job_.recovery.max_ranks;
  const HostShares usable_slots = recovery_.pool().usable_slots();
  const bool is_enough = has_enough(total_of(usable_slots));
  const HostShares shares = is_enough ? workers.plan(usable_slots, max_ranks) : usable_slots;
  workers.retire_surplus(shares, is_enough);
  if (!is_enough) return wait_for_slots(usable_slots);
  shortage_.reset();

  // Starting every rank is expensive, so it is worth a short wait for hosts that are about to be ready. At the start
  // that also keeps the choice of hosts to the order of the list.
  const bool may_get_more = (is_first_launch() || total_of(shares) < max_ranks) && recovery_.pool().is_settling();
  const bool is_due = workers.has_survivors() || (job_.now >= change_.restart_at && !may_get_more);
  const bool lost_workers_may_run = job_.links.next_stop_deadline() != kNever;
  if (is_due && workers.can_assign_ranks(shares, lost_workers_may_run)) {
    announce_launch(shares);
    return ToRunning{shares};
  }
  if (job_.now >= announce_at_) announce_delay();
  return std::nullopt;
}

Seconds ReconfiguringPhase::next_deadline() const {
  Seconds next = job_.links.next_stop_deadline();
  const auto consider = [&](Seconds time) { next = std::min(next, time > job_.now ? time : kNever); };
  consider(change_.restart_at);
  consider(announce_at_);
  consider(shortage_deadline());
  if (is_first_launch()) {
    consider(ConnectingPhase::kFirstProgressNotice);
    consider(job_.start_deadline);
  }
  return next;
}

Transition ReconfiguringPhase::worker_failed(int host, const wire::RankEnded& ended) {
  const JobOutcome outcome = rank_failed(ranks_.generation().placement(), ended);
  const std::string cause = last_line(outcome.report);
  job_.add(
      action::LogEvent{"failure", {{"culprits", outcome.culprits}, {"status", outcome.status}, {"message", cause}}});
  if (recovery_.policy().is_no_restart_status(outcome.status)) return ToEnding{wire::Ending::stop, outcome};
  recovery_.pool().cool_down_slots({host});
  ranks_.workers().failed(ended.worker);
  job_.log(action::Severity::notice, cause);
  return std::nullopt;
}

Seconds ReconfiguringPhase::shortage_deadline() const {
  if (!shortage_) return kNever;
  const Seconds end = shortage_->since + job_.recovery.slot_wait_timeout;
  // A job of a fixed size waits for --start-timeout, which a copy holds off.
  return job_.recovery.is_elastic ? end : std::max(end, job_.start_deadline);
}

bool ReconfiguringPhase::has_enough(int usable_slots) const {
  const RecoveryRules& rules = job_.recovery;
  if (usable_slots < rules.min_ranks) return false;
  if (!is_first_launch() || usable_slots >= rules.initial_ranks) return true;
  // Enough were listed, but some cannot be reached.
  const HostPool& pool = recovery_.pool();
  return pool.listed_slots() >= rules.initial_ranks &&
         (job_.now >= std::min(job_.start_deadline, shortage_deadline()) ||
          pool.listed_slots(true) < rules.initial_ranks);
}

Transition ReconfiguringPhase::wait_for_slots(const HostShares& usable_slots) {
  if (Transition ending = give_up_on_first_launch()) return ending;
  const RecoveryRules& rules = job_.recovery;
  const HostPool& pool = recovery_.pool();
  const int wanted = is_first_launch() ? rules.initial_ranks : rules.min_ranks;
  const std::string unusable_reasons = pool.unusable_reasons();
  if (!shortage_) shortage_ = Shortage{job_.now};
  shortage_->text = fmt::format("{} can be used, and the job needs {}{}", counted(total_of(usable_slots), "slot"),
                                wanted, unusable_reasons.empty() ? "" : " (" + unusable_reasons + ")");
  const std::string limit = fmt::format("{} s ({})", rules.slot_wait_timeout.count(),
                                        rules.is_elastic ? "--elastic-timeout" : "--start-timeout");
  if (job_.now >= shortage_deadline()) {
    const char* counted_from = rules.is_elastic ? "" : " in which no further host answered";
    const std::string report = fmt::format("giving up after {}{}: {}", limit, counted_from, shortage_->text);
    return ToEnding{wire::Ending::stop, {exit_status::kLaunchFailure, report}};
  }
  const bool is_early = pool.listed_slots() >= wanted && job_.now < ConnectingPhase::kFirstProgressNotice;
  const bool is_only_connecting = is_first_launch() && (is_early || pool.is_settling());
  if (shortage_->is_announced || is_only_connecting) return std::nullopt;

  shortage_->is_announced = true;
  announce_at_ = kNever;
  const bool is_planned = change_.reason == ToReconfiguring::Reason::planned_resize;
  const std::string cause = is_planned ? changes_towards(usable_slots) : change_.failure;
  job_.log(action::Severity::notice,
           fmt::format("{}waiting up to {}: {}", cause.empty() ? "" : cause + "; ", limit, shortage_->text));
  job_.add(action::LogEvent{"waiting",
                            {{"slots", total_of(usable_slots)}, {"needed", wanted}, {"message", shortage_->text}}});
  return std::nullopt;
}

Transition ReconfiguringPhase::give_up_on_first_launch() const {
  const RecoveryRules& rules = job_.recovery;
  const HostPool& pool = recovery_.pool();
  if (!is_first_launch() || pool.listed_slots() == 0) return std::nullopt;
  // Discovery may yet list better hosts, unless the fault is with all of them.
  const bool is_permanent = pool.listed_slots(true) < (rules.has_discovery ? 1 : rules.min_ranks);
  const bool timed_out = !rules.has_discovery && job_.now >= job_.start_deadline;
  if (!timed_out && (!is_permanent || pool.is_settling())) return std::nullopt;
  const auto failure_of = [&](int host) { return pool.failure_of(host); };
  const JobOutcome outcome = start_outcome(job_, failure_of, timed_out);
  if (outcome.status == exit_status::kSuccess) {
    return ToEnding{wire::Ending::finished, too_few_slots(rules.min_ranks, pool.listed_slots())};
  }
  return ToEnding{wire::Ending::finished, nothing_started(outcome)};
}

void ReconfiguringPhase::announce_delay() {
  announce_at_ = kNever;
  const Seconds delay = change_.restart_at - job_.now;
  const std::string next_step =
      delay > Seconds() ? "restarting in " + duration_text(delay.count()) : "waiting for ranks to end";
  job_.log(action::Severity::notice, fmt::format("{}; {}", change_.failure, next_step));
}

void ReconfiguringPhase::announce_launch(const HostShares& shares) {
  if (is_first_launch()) return;
  const int before = total_of(ranks_.workers().shares());
  const int after = total_of(shares);
  std::string reason = change_.failure;
  const std::string changes = changes_towards(shares);
  if (!changes.empty()) reason += (reason.empty() ? "" : "; ") + changes;
  if (reason.empty()) reason = "a change of the hosts was undone";

  const bool is_restart = change_.reason == ToReconfiguring::Reason::restart;
  std::string change = before == after ? "going on with " + counted(after, "rank")
                                       : fmt::format("resized from {} to {}", before, counted(after, "rank"));
  if (is_restart) {
    change = fmt::format("restart {} of {}, with {}", recovery_.policy().restarts(), job_.recovery.max_restarts,
                         counted(after, "rank"));
  } else if (!ranks_.workers().has_survivors()) {
    change += ", all started anew";
  }
  job_.log(action::Severity::notice, fmt::format("{}: {}", change, reason));
  job_.add(action::LogEvent{is_restart ? "restart" : "resize",
                            {{"generation", ranks_.generations()},
                             {"ranks", after},
                             {"previous_ranks", before},
                             {"restarts", ranks_.next_restart_count()},
                             {"message", reason}}});
}

std::string ReconfiguringPhase::changes_towards(const HostShares& shares) const {
  const HostTable& hosts = job_.hosts;
  const std::vector<int> gains = gains_between(ranks_.workers().shares(), shares, hosts.size());
  std::vector<int> added;
  std::vector<int> leaving;
  std::vector<int> unlisted;
  std::vector<int> reduced;
  for (int host = 0; host < hosts.size(); ++host) {
    if (gains[host] > 0) added.push_back(host);
    if (gains[host] >= 0) continue;
    if (recovery_.pool().is_leaving(host)) {
      leaving.push_back(host);
    } else if (!recovery_.pool().is_listed(host)) {
      unlisted.push_back(host);
    } else if (!change_.follows_failure()) {
      reduced.push_back(host);
    }
  }
  std::vector<std::string> changes;
  if (!leaving.empty()) changes.push_back("SIGTERM has told " + hosts.labels(leaving) + " to go");
  if (!unlisted.empty()) changes.push_back("discovery no longer lists " + hosts.labels(unlisted));
  if (!reduced.empty()) changes.push_back("fewer slots can be used on " + hosts.labels(reduced));
  if (!added.empty()) changes.push_back("more slots can be used on " + hosts.labels(added));
  return join(changes, "; ");
}

}  // namespace hvdrun
