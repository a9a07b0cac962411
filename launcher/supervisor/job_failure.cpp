// What a job that can recover makes of a failure: who is to blame, and what rests.
#include <algorithm>

#include "common/text.hpp"
#include "launcher/exit_status.hpp"
#include "launcher/supervisor/job.hpp"

namespace hvdrun {
namespace {

/// A program that commits nothing has made progress if it has run for this long.
constexpr Seconds kHealthyRun{30};
/// After a failure without progress, the other ranks get this long to fail too, which would clear the hosts of blame.
constexpr Seconds kTimeToFailToo{0.5};

}  // namespace

bool Job::has_made_progress() const {
  return staff_.are_commits_seen() ? commits_ > commits_at_launch_ : now_ - launched_at_ >= kHealthyRun;
}

void Job::respond_to_failure() {
  if (!recruiter_) return end(wire::Ending::stop, {exit_status::kLaunchFailure});
  const bool made_progress = has_made_progress();
  if (plan_.recovery.is_elastic && is_judging(made_progress)) return;
  Generation& failed = generation_.value();
  std::vector<int> culprits = failed.own_failures();
  const std::set<int> suspects = made_progress ? std::set<int>() : suspect_hosts(culprits);
  Setback setback = failed.setback();
  setback.made_progress = made_progress;
  HostShares proven = recruiter_->offers();
  std::erase_if(proven, [this](const HostShare& offer) { return !proven_hosts_.contains(offer.host); });
  setback.is_newcomers_fault = !suspects.empty() && total_of(proven) >= plan_.recovery.least_ranks &&
                               std::none_of(culprits.begin(), culprits.end(),
                                            [this](int rank) { return proven_hosts_.contains(host_of_rank(rank)); });
  const RecoveryPolicy::Decision decision = policy_.after(setback);
  if (!abide_by(decision)) return;

  const Verdict verdict = failed.supersede();
  // Once there is a cause, a plain program's other ranks can fail in any way for want of the first.
  if (made_progress || !staff_.has_state() || setback.is_lost_host) culprits.clear();
  culprits.insert(culprits.end(), verdict.culprits.begin(), verdict.culprits.end());
  std::sort(culprits.begin(), culprits.end());
  culprits.erase(std::unique(culprits.begin(), culprits.end()), culprits.end());
  if (staff_.is_state_in_workers() && decision.kind == RecoveryPolicy::Decision::Kind::resize) {
    // A Horovod program may begin anew of its own accord, and does not say when it has left its elastic part.
    std::erase_if(culprits, [&](int rank) { return failed.waits_to_rejoin(rank); });
    if (!culprits.empty()) unrecovered_ = verdict;
  }
  Actions actions;
  if (decision.kind == RecoveryPolicy::Decision::Kind::restart) {
    unrecovered_ = {};
    recruiter_->end_slot_rests();
    staff_.retire_all(actions);
  } else {
    std::vector<int> slots;
    slots.reserve(culprits.size());
    for (const int rank : culprits) slots.push_back(host_of_rank(rank));
    for (const int host : suspects) slots.insert(slots.end(), hosts_.entries[host].slots, host);
    recruiter_->rest_slots(slots, now_, actions);
  }
  relay(std::move(actions));
  begin_interlude(
      {last_line(verdict.report), decision.kind == RecoveryPolicy::Decision::Kind::restart, now_ + decision.delay},
      culprits);
}

bool Job::is_judging(bool made_progress) {
  if (!are_paths_checked()) return true;
  if (!made_progress && generation_.value().may_be_crashing()) {
    judge_failure_at_ = std::min(judge_failure_at_, now_ + kTimeToFailToo);
    if (now_ < judge_failure_at_) return true;
  }
  judge_failure_at_ = kNever;
  return false;
}

/// Otherwise the first rank to notice a partition would get the blame, on whichever side it is.
bool Job::are_paths_checked() {
  if (paths_ == Paths::unchecked && generation_.value().may_be_network_fault() && staff_.lineup().size() > 1)
    paths_ = Paths::in_check;
  if (paths_ != Paths::in_check) return true;
  Actions actions;
  const auto cut_off = recruiter_.value().check_paths(hosts_of_generation(), now_, actions);
  relay(std::move(actions));
  if (!cut_off) return false;
  paths_ = Paths::checked;
  for (const PathCheck::CutOff& lost : *cut_off) {
    const LinkFailure failure{lost.cause, true};
    if (const auto position = staff_.position_of(lost.host)) {
      generation_.value().host_lost(*position, failure, true);
      on(event::Closed{lost.host, failure});
    }
  }
  return true;
}

std::set<int> Job::suspect_hosts(const std::vector<int>& ranks) {
  std::set<int> hosts;
  for (const int rank : ranks) hosts.insert(host_of_rank(rank));
  std::set<int> suspects;
  for (const int host : hosts) {
    const bool has_failed_before = !failing_hosts_.insert(host).second;
    if (has_failed_before || (!proven_hosts_.empty() && !proven_hosts_.contains(host))) suspects.insert(host);
  }
  return hosts.size() < staff_.lineup().size() ? suspects : std::set<int>();
}

void Job::failed_between_generations(int host, const wire::RankEnded& ended) {
  const Verdict verdict = rank_failed(generation_.value().placement(), ended);
  const std::string cause = last_line(verdict.report);
  actions_.emplace_back(
      action::Record{"failure", {{"culprits", verdict.culprits}, {"status", verdict.status}, {"message", cause}}});
  if (policy_.is_final(verdict.status)) return end(wire::Ending::stop, verdict);
  recruiter_.value().rest_slots({host}, now_, actions_);
  staff_.failed(ended.worker);
  say(action::Weight::notice, cause);
}

}  // namespace hvdrun
