#include "launcher/supervisor/phases/running_phase.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"

namespace hvdrun {
namespace {

/// After a failure without progress, the other ranks get this long to fail too, which would clear the hosts of blame.
constexpr Seconds kTimeToFailToo{0.5};

ToEnding give_up(const RecoveryPolicy::Decision& decision) {
  return {wire::Ending::stop, {exit_status::kLaunchFailure}, decision};
}

}  // namespace

Transition RunningPhase::advance() {
  const Generation& generation = ranks_.generation();
  if (generation.must_stop() || path_check_) return recovery_ != nullptr ? recover() : give_up({});
  if (generation.has_running_ranks()) return std::nullopt;
  return ToEnding{wire::Ending::finished, ranks_.unrecovered_failure()};
}

Transition RunningPhase::consider_resize() {
  const Generation& generation = ranks_.generation();
  const bool is_over = ranks_.has_finished_run() || generation.has_failure() || generation.has_finished_rank();
  if (has_asked_for_commit_ && !is_over && recovery_->pool().is_leave_overdue()) {
    has_asked_for_commit_ = false;
    return begin_planned_resize();
  }
  if (!job_.recovery.is_elastic || has_asked_for_commit_ || is_over) return std::nullopt;
  const WorkerTable& workers = ranks_.workers();
  const HostShares usable_slots = recovery_->pool().usable_slots();
  // A shortcut for the usual case, since plan() visits every rank.
  if (usable_slots == workers.shares()) return std::nullopt;
  const HostShares shares = workers.plan(usable_slots, job_.recovery.max_ranks);
  const auto [min_gain, max_gain] = std::ranges::minmax(gains_between(workers.shares(), shares, job_.hosts.size()));
  if (min_gain >= 0) {
    if (max_gain == 0 || recovery_->pool().is_settling()) return std::nullopt;
    if (!recovery_->policy().may_resize()) {
      recovery_->refuse_growth();
      return std::nullopt;
    }
  }
  if (!workers.is_any_in_run()) return begin_planned_resize();
  if (workers.is_synced()) {
    has_asked_for_commit_ = true;
    job_.send(ranks_.hosts(), protocol::HostsUpdated{});
  }
  return std::nullopt;
}

Transition RunningPhase::rank_rejoins(int host, const wire::Rejoining& rejoining) {
  if (!rejoining.planned) {
    ranks_.on(host, rejoining);
    return std::nullopt;
  }
  if (!ranks_.current_position(host) || !has_asked_for_commit_ || ranks_.generation().has_failure())
    return std::nullopt;
  return begin_planned_resize();
}

Transition RunningPhase::begin_planned_resize() {
  const RecoveryPolicy::Decision decision = recovery_->policy().resize();
  if (decision.kind == RecoveryPolicy::Decision::Kind::give_up) return give_up(decision);
  ranks_.generation().supersede();
  return ToReconfiguring{.reason = ToReconfiguring::Reason::planned_resize,
                         .has_stopped_at_commit = has_asked_for_commit_};
}

Transition RunningPhase::recover() {
  const bool made_progress = ranks_.has_made_progress();
  if (job_.recovery.is_elastic && !investigate_failure(made_progress)) return std::nullopt;

  Generation& failed = ranks_.generation();
  WorkerTable& workers = ranks_.workers();
  std::vector<int> culprits = failed.own_failures();
  const std::set<int> suspect_hosts = made_progress ? std::set<int>() : recovery_->note_failures(culprits);
  GenerationFailure summary = failed.failure_summary();
  summary.made_progress = made_progress;
  summary.is_fault_of_new_hosts = !suspect_hosts.empty() && recovery_->can_do_without(culprits);
  const RecoveryPolicy::Decision decision = recovery_->policy().decide_after_failure(summary);
  if (decision.kind == RecoveryPolicy::Decision::Kind::give_up) return give_up(decision);

  const JobOutcome outcome = failed.supersede();
  // After the first failure, a plain program's other ranks can fail in any way, so they are not blamed.
  if (made_progress || !workers.has_state() || summary.is_lost_host) culprits.clear();
  culprits.insert(culprits.end(), outcome.culprits.begin(), outcome.culprits.end());
  std::ranges::sort(culprits);
  culprits.erase(std::unique(culprits.begin(), culprits.end()), culprits.end());

  const bool is_restart = decision.kind == RecoveryPolicy::Decision::Kind::restart;
  if (is_restart) {
    ranks_.set_unrecovered_failure({});
    recovery_->pool().end_slot_cooldowns();
    workers.retire_all();
  } else {
    if (workers.is_state_in_workers()) {
      // A Horovod program may begin anew of its own accord, and does not say when it has left its elastic part.
      std::erase_if(culprits, [&](int rank) { return failed.waits_to_rejoin(rank); });
      if (!culprits.empty()) ranks_.set_unrecovered_failure(outcome);
    }
    cool_down_slots(culprits, suspect_hosts);
  }
  using Reason = ToReconfiguring::Reason;
  return ToReconfiguring{is_restart ? Reason::restart : Reason::resize_after_failure, last_line(outcome.report),
                         std::move(culprits), job_.now + decision.delay};
}

void RunningPhase::cool_down_slots(const std::vector<int>& culprits, const std::set<int>& suspect_hosts) {
  std::vector<int> slots;
  slots.reserve(culprits.size());
  for (const int rank : culprits) slots.push_back(ranks_.host_of_rank(rank));
  for (const int host : suspect_hosts) slots.insert(slots.end(), job_.hosts.entries[host].slots, host);
  recovery_->pool().cool_down_slots(slots);
}

bool RunningPhase::investigate_failure(bool made_progress) {
  if (!check_paths()) return false;
  if (made_progress || !ranks_.generation().may_be_crashing()) return true;
  decide_at_ = std::min(decide_at_, job_.now + kTimeToFailToo);
  return job_.now >= decide_at_;
}

/// Without this check, the first rank to notice a network partition would get the blame, on whichever side it is.
bool RunningPhase::check_paths() {
  const bool may_be_partition = ranks_.generation().may_be_network_fault() && ranks_.workers().shares().size() > 1;
  if (may_be_partition && !has_checked_paths_) {
    has_checked_paths_ = true;
    recovery_->pool().abandon_admission();
    path_check_.emplace(job_, ranks_.hosts());
  }
  if (!path_check_) return true;
  const auto cut_off = path_check_->advance();
  if (!cut_off) return false;
  path_check_.reset();
  for (const PathCheck::CutOff& lost : *cut_off) {
    const LinkFailure failure{lost.cause, true};
    const bool had_ranks = ranks_.host_lost(lost.host, failure, true);
    if (!had_ranks) continue;
    job_.disconnect(lost.host);
    recovery_->pool().failed(lost.host, failure, true);
  }
  return true;
}

}  // namespace hvdrun
