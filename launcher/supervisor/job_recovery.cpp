// How a job gets from one generation to the next.
#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/exit_status.hpp"
#include "launcher/supervisor/job.hpp"
#include "launcher/supervisor/stall_reports.hpp"

namespace hvdrun {
namespace {

constexpr Seconds kShortInterlude{1};
/// A review looks at every host and rank, and a large job has an event from each of them. So it keeps its reviews
/// apart.
constexpr int kMostReviewedAtOnce = 256;
constexpr Seconds kReviewGapForEach{3e-6};

/// By host, the ranks that it gains; negative for a loss.
std::vector<int> gains_between(const HostShares& before, const HostShares& after, int hosts) {
  std::vector<int> gains(hosts);
  for (const HostShare& share : after) gains[share.host] += share.count;
  for (const HostShare& share : before) gains[share.host] -= share.count;
  return gains;
}

}  // namespace

void Job::on(const event::Listed& listed) {
  if (!recruiter_ || phase_ >= Phase::ending) return;
  recruiter_->list(listed.hosts, actions_);
  links_.resize(hosts_.size());
}

void Job::on(int host, const wire::WorkerInRun& run) {
  if (staff_.has(run.worker, host)) staff_.entered_run(run.worker, run.abilities);
}

void Job::on(int host, const wire::Rejoining& rejoining) {
  const auto position = current_position(host);
  if (!position || phase_ != Phase::running) return;
  if (rejoining.planned && change_was_asked_ && !generation_.value().has_failure()) return begin_planned_change();
  if (!rejoining.planned) generation_.value().on(*position, rejoining);
}

void Job::review_staffing() {
  Actions actions;
  recruiter_.value().advance(staff_.needed_hosts(), now_, actions);
  relay(std::move(actions));
  if (phase_ == Phase::running) consider_change();
  if (phase_ == Phase::regrouping) regroup();
  relay_generation();
  const int size = hosts_.size() + total_of(staff_.lineup());
  next_staffing_ = size > kMostReviewedAtOnce ? now_ + (size + 4 * hosts_.size()) * kReviewGapForEach : now_;
  is_staffing_due_ = false;
}

void Job::consider_change() {
  const Generation& current = generation_.value();
  if (!plan_.recovery.is_elastic || change_was_asked_ || run_has_finished_ || current.has_failure() ||
      current.has_finished_rank()) {
    return;
  }
  const HostShares offers = recruiter_.value().offers();
  // The usual case, and planning looks at every rank.
  if (offers == staff_.lineup()) return;
  const HostShares shares = staff_.plan(offers, plan_.recovery.most_ranks);
  const auto [least_gain, most_gain] = std::ranges::minmax(gains_between(staff_.lineup(), shares, hosts_.size()));
  if (least_gain >= 0) {
    if (most_gain == 0) return;
    if (recruiter_.value().is_settling(now_)) return;
    if (!policy_.may_resize()) {
      if (std::exchange(said_cannot_grow_, true)) return;
      return say(action::Weight::notice,
                 "more slots can be used, but the job has reached its --reset-limit and stays as it is");
    }
  }
  if (!staff_.is_any_in_run()) return begin_planned_change();
  if (!staff_.is_synced()) return;
  change_was_asked_ = true;
  send(hosts_of_generation(), protocol::ChangeDue{});
}

void Job::begin_planned_change() {
  if (!abide_by(policy_.resize())) return;
  generation_.value().supersede();
  begin_interlude({}, {});
}

bool Job::abide_by(const RecoveryPolicy::Decision& decision) {
  if (decision.kind != RecoveryPolicy::Decision::Kind::give_up) return true;
  last_decision_ = decision;
  end(wire::Ending::stop, {exit_status::kLaunchFailure});
  return false;
}

void Job::begin_interlude(Interlude interlude, const std::vector<int>& culprits) {
  relay_generation();
  phase_ = Phase::regrouping;
  interlude_ = std::move(interlude);
  interlude_.announce_at = interlude_.restart_at > now_ + kShortInterlude ? now_ : now_ + kShortInterlude;
  if (has_made_progress() || (change_was_asked_ && interlude_.cause.empty())) {
    failing_hosts_.clear();
    for (const HostShare& share : staff_.lineup()) proven_hosts_.insert(share.host);
  }
  Actions actions;
  staff_.retire_ranks(culprits, actions);
  // First the signals, so that a worker that is to end does not report the end of the generation as an error.
  staff_.retire_surplus(staff_.lineup(), false, actions);
  relay(std::move(actions));
  send(hosts_of_generation(),
       protocol::GenerationOver{interlude_.cause.empty() ? "the job is resizing" : interlude_.cause});
}

void Job::regroup() {
  if (staff_.is_state_lost()) {
    return end(wire::Ending::stop,
               {exit_status::kLaunchFailure,
                fmt::format("{}\nno copy of the committed state is left, since all that held one have been lost. "
                            "Starting again would begin at step 0, so the job ends",
                            interlude_.cause)});
  }
  const HostShares offers = recruiter_.value().offers();
  const bool is_enough = has_enough(total_of(offers));
  const HostShares shares = is_enough ? staff_.plan(offers, plan_.recovery.most_ranks) : offers;
  Actions actions;
  staff_.retire_surplus(shares, is_enough, actions);
  relay(std::move(actions));
  if (!is_enough) return wait_for_slots(offers);

  interlude_.short_since.reset();
  interlude_.said_waiting = false;
  interlude_.shortage.clear();
  // Starting every rank is dear, so it is worth a short wait for hosts that are about to be ready. At the start that
  // also keeps the choice of hosts to the order of the list.
  const bool may_get_more =
      (generations_ == 0 || total_of(shares) < plan_.recovery.most_ranks) && recruiter_.value().is_settling(now_);
  std::erase_if(hosts_ending_, [this](const auto& entry) { return now_ >= entry.second; });
  if (staff_.can_appoint(shares, !hosts_ending_.empty()) &&
      (staff_.keeps_any() || (now_ >= interlude_.restart_at && !may_get_more))) {
    announce_launch(shares);
    return launch(shares);
  }
  if (!interlude_.cause.empty() && now_ >= interlude_.announce_at) {
    interlude_.announce_at = kNever;
    const Seconds delay = interlude_.restart_at - now_;
    say(action::Weight::notice,
        fmt::format("{}; {}{}", interlude_.cause, delay > Seconds() ? "restarting" : "waiting for ranks to end",
                    delay > Seconds() ? " in " + duration_text(delay.count()) : ""));
  }
}

bool Job::has_enough(int usable_slots) const {
  const RecoveryRules& rules = plan_.recovery;
  if (usable_slots < rules.least_ranks) return false;
  if (generations_ > 0 || usable_slots >= rules.first_ranks) return true;
  // Enough were listed, but some cannot be reached.
  return recruiter_.value().listed_slots() >= rules.first_ranks &&
         (now_ >= plan_.start_timeout || recruiter_.value().listed_slots(true) < rules.first_ranks);
}

void Job::wait_for_slots(const HostShares& offers) {
  const RecoveryRules& rules = plan_.recovery;
  const Recruiter& recruiter = recruiter_.value();
  const int wanted = generations_ > 0 ? rules.least_ranks : rules.first_ranks;
  const Seconds since = interlude_.short_since.value_or(now_);
  interlude_.short_since = since;

  if (generations_ == 0 && recruiter.listed_slots() > 0) {
    // Discovery may yet list better hosts, unless the fault is with all of them.
    const bool is_hopeless = recruiter.listed_slots(true) < (rules.has_discovery ? 1 : rules.least_ranks);
    const bool timed_out = !rules.has_discovery && now_ >= plan_.start_timeout;
    if ((is_hopeless && !recruiter.is_settling(now_)) || timed_out) {
      const Verdict verdict = start_verdict(
          hosts_.entries, [&](int host) { return recruiter.failure_of(host); }, hosts_.reports,
          plan_.setup.command.front(), plan_.trial_command,
          timed_out ? std::optional(plan_.start_timeout) : std::nullopt);
      return end(wire::Ending::finished, {verdict.status, "nothing was started, because " + verdict.report});
    }
  }

  const bool is_over = now_ >= since + rules.patience;
  const bool is_only_connecting =
      generations_ == 0 &&
      (recruiter.is_settling(now_) || (recruiter.listed_slots() >= wanted && now_ < Startup::kFirstProgressNotice));
  const std::string obstacles = recruiter.obstacles(now_);
  const std::string& shortage = interlude_.shortage =
      fmt::format("{} can be used, and the job needs {}{}", counted(total_of(offers), "slot"), wanted,
                  obstacles.empty() ? "" : " (" + obstacles + ")");
  if (!is_over && (interlude_.said_waiting || is_only_connecting)) return;
  const char* flag = rules.is_elastic ? "--elastic-timeout" : "--start-timeout";
  if (is_over) {
    return end(wire::Ending::stop, {exit_status::kLaunchFailure, fmt::format("giving up after {} s ({}): {}",
                                                                             rules.patience.count(), flag, shortage)});
  }
  interlude_.said_waiting = true;
  interlude_.announce_at = kNever;
  const std::string cause = interlude_.cause.empty() && generations_ > 0 ? changes_towards(offers) : interlude_.cause;
  say(action::Weight::notice, fmt::format("{}waiting up to {} s ({}): {}", cause.empty() ? "" : cause + "; ",
                                          rules.patience.count(), flag, shortage));
  actions_.emplace_back(
      action::Record{"waiting", {{"slots", total_of(offers)}, {"needed", wanted}, {"message", shortage}}});
}

void Job::announce_launch(const HostShares& shares) {
  if (generations_ == 0) return;
  const int before = total_of(staff_.lineup());
  const int after = total_of(shares);
  const bool restarts_all = !staff_.keeps_any();
  restarts_ += restarts_all ? 1 : 0;
  std::string reason = interlude_.cause;
  if (const std::string changes = changes_towards(shares); !changes.empty())
    reason += (reason.empty() ? "" : "; ") + changes;
  if (reason.empty()) reason = "a change of the hosts was undone";

  std::string change = before == after ? "going on with " + counted(after, "rank")
                                       : fmt::format("resized from {} to {}", before, counted(after, "rank"));
  if (interlude_.is_restart) {
    change = fmt::format("restart {} of {}, with {}", policy_.restarts(), plan_.recovery.max_restarts,
                         counted(after, "rank"));
  } else if (restarts_all) {
    change += ", all started anew";
  }
  say(action::Weight::notice, fmt::format("{}: {}", change, reason));
  actions_.emplace_back(action::Record{interlude_.is_restart ? "restart" : "resize",
                                       {{"generation", generations_},
                                        {"ranks", after},
                                        {"previous_ranks", before},
                                        {"restarts", restarts_},
                                        {"message", reason}}});
}

/// Without what a failure has changed, which has its own words.
std::string Job::changes_towards(const HostShares& shares) const {
  const std::vector<int> gains = gains_between(staff_.lineup(), shares, hosts_.size());
  std::vector<int> added;
  std::vector<int> unlisted;
  std::vector<int> reduced;
  for (int host = 0; host < hosts_.size(); ++host) {
    const int gain = gains[host];
    if (gain > 0) added.push_back(host);
    if (gain < 0 && !recruiter_.value().is_listed(host)) unlisted.push_back(host);
    if (gain < 0 && recruiter_.value().is_listed(host) && interlude_.cause.empty()) reduced.push_back(host);
  }
  std::vector<std::string> changes;
  if (!unlisted.empty()) changes.push_back("discovery no longer lists " + hosts_.labels(unlisted));
  if (!reduced.empty()) changes.push_back("fewer slots can be used on " + hosts_.labels(reduced));
  if (!added.empty()) changes.push_back("more slots can be used on " + hosts_.labels(added));
  return join(changes, "; ");
}

Seconds Job::recovery_deadline() const {
  if (!recruiter_) return kNever;
  if (has_staffing_to_do()) return std::min(next_staffing_, judge_failure_at_);
  Seconds next = std::min(recruiter_->next_deadline(), judge_failure_at_);
  const auto consider = [&](Seconds time) { next = std::min(next, time > now_ ? time : kNever); };
  if (phase_ != Phase::regrouping) return next;
  consider(interlude_.restart_at);
  consider(interlude_.announce_at);
  for (const auto& [host, deadline] : hosts_ending_) consider(deadline);
  consider(interlude_.short_since.value_or(kNever) + plan_.recovery.patience);
  if (generations_ == 0) {
    consider(Startup::kFirstProgressNotice);
    consider(plan_.start_timeout);
  }
  return next;
}

}  // namespace hvdrun
