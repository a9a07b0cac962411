#include "launcher/supervisor/stalls/stall_monitor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"

namespace hvdrun {
namespace {

/// A user who sets tight limits wants a quick end; a debugger needs seconds to load a large program.
Seconds stack_time(const Timeouts& limits) {
  return std::clamp(std::min({limits.stall_shutdown, limits.deadlock, limits.first_step, limits.later_step}) / 4,
                    Seconds(2), Seconds(15));
}

/// When to look whether the step limits that the user has asked for have any step to act on.
Seconds first_step_check(const Timeouts& limits) {
  return std::min(limits.first_step + Seconds(1), std::max(10 * limits.later_step, Seconds(30)));
}

}  // namespace

StallMonitor::StallMonitor(GenerationContext& generation) : generation_(generation) {
  if (generation.limits.step_timeouts_without_libhvd) step_check_at_ = began_ + first_step_check(generation.limits);
}

void StallMonitor::on(int host, const wire::AgentKeepalive& keepalive) {
  for (const int rank : keepalive.frozen_ranks) generation_.expect_own_rank(host, rank);
  // Stopping a rank lets it run again.
  if (generation_.is_running()) generation_.ranks.set_frozen(host, keepalive.frozen_ranks);
  watchdog_.update(host, keepalive.clocks, generation_.now);
}

void StallMonitor::on(int host, const wire::RankQueryReply& reply) {
  if (!rank_query_.awaits(host, reply.id)) return;
  rank_query_.remove(host);
  const int first = generation_.placement.first_rank(host);
  for (int rank = first; rank < first + generation_.placement.hosts()[host].slots; ++rank) {
    if (generation_.ranks.is_running(rank)) views_[rank] = wire::RankStatus{rank};
  }
  wire::WaitTimes clocks;
  for (const wire::RankStatus& view : reply.ranks) {
    generation_.expect_own_rank(host, view.rank);
    views_[view.rank] = view;
    clocks.merge(view.clocks);
  }
  watchdog_.update(host, clocks, generation_.now);
}

void StallMonitor::on(int host, const wire::StackReply& reply) {
  for (const wire::RankStack& stack : reply.stacks) generation_.expect_own_rank(host, stack.rank);
  if (!stack_query_.awaits(host, reply.id)) return;
  stack_query_.remove(host);
  stacks_.insert(stacks_.end(), reply.stacks.begin(), reply.stacks.end());
}

void StallMonitor::on(int host, const wire::MpiInitStarted& begun) {
  generation_.expect_own_rank(host, begun.rank);
  mpi_.begun(begun, generation_.now, generation_.actions);
}

void StallMonitor::on(int host, const wire::UnknownHeartbeat& unknown) {
  generation_.expect_own_rank(host, unknown.rank);
  if (has_warned_of_heartbeat_) return;
  has_warned_of_heartbeat_ = true;
  generation_.log(action::Severity::notice,
                  fmt::format("warning: {} wrote {} to HVD_HEARTBEAT, which is ignored. An empty line or 'step' "
                              "ends a step, and 'pause' holds the limits",
                              generation_.placement.rank_label(unknown.rank), quote(unknown.word)));
}

void StallMonitor::rank_ended(const wire::RankEnded& ended) {
  has_marked_steps_ |= ended.marked_steps;
  mpi_.rank_ended(ended, generation_.now);
  if (!generation_.is_running()) return;
  failed_collectives_.rank_ended(ended);
  // A rank that was only missing may have exited since.
  if (!ended.failed() || !generation_.ranks.any_running()) generation_.failures.set_cause(failed_collectives_.cause());
}

void StallMonitor::host_lost(int host) {
  rank_query_.remove(host);
  stack_query_.remove(host);
  watchdog_.update(host, {}, generation_.now);
}

void StallMonitor::review() {
  if (!generation_.is_healthy()) return;
  watchdog_.update(generation_.placement.host_count(), mpi_.clocks(generation_.now), generation_.now);
  watchdog_.review(generation_.now, generation_.actions);
}

void StallMonitor::ask_stacks() {
  if (all_stacks_ == AllStacks::unasked) all_stacks_ = AllStacks::asked;
}

void StallMonitor::advance() {
  if (rank_query_.is_complete(generation_.now)) conclude_query();
  if (stack_query_.is_complete(generation_.now)) check_stacks();
  if (generation_.is_healthy() && generation_.ranks.any_running())
    generation_.add_detected_failure(mpi_.missing_rank());
  if (generation_.is_healthy() && generation_.now >= mpi_.next_stack_check()) {
    mpi_.begin_stack_check();
    request_stacks({}, wire::StackKind::all_native, Seconds(3));
  }
  const bool is_query_due = generation_.is_healthy() ? generation_.now >= query_due()
                                                     : generation_.is_running() && failed_collectives_.needs_query();
  if (all_stacks_ != AllStacks::unasked && !generation_.is_healthy()) {
    if (all_stacks_ == AllStacks::collecting) stack_query_.close();
    all_stacks_ = AllStacks::unasked;
    generation_.actions.emplace_back(action::ShowStacks{"the ranks are being stopped or restarted"});
  }
  const bool is_asked = is_status_asked_ || (all_stacks_ == AllStacks::asked && !stack_query_.is_open());
  if (!rank_query_.is_open() && (is_asked || is_query_due)) begin_query();
}

Seconds StallMonitor::next_deadline() const {
  const Seconds answers = std::min(rank_query_.deadline(), stack_query_.deadline());
  if (!generation_.is_healthy()) return answers;
  return std::min({answers, mpi_.next_stack_check(), rank_query_.is_open() ? kNever : query_due()});
}

void StallMonitor::begin_query() {
  if (all_stacks_ == AllStacks::asked) all_stacks_ = AllStacks::querying;
  is_query_after_failure_ = failed_collectives_.needs_query();
  views_.assign(generation_.placement.rank_count(), std::nullopt);
  for (int rank = 0; rank < generation_.placement.rank_count(); ++rank) {
    if (!generation_.ranks.is_running(rank))
      views_[rank] = wire::RankStatus{.rank = rank, .state = wire::ProcessState::exited};
  }
  std::vector<int> hosts = generation_.ranks.reachable_hosts();
  rank_query_.begin(hosts, generation_.now + kQueryTimeout);
  generation_.send(std::move(hosts), wire::RankQuery{rank_query_.id()});
}

void StallMonitor::conclude_query() {
  rank_query_.close();
  RankStatuses views = std::exchange(views_, {});
  mpi_.show_wait(views, generation_.now);
  if (is_query_after_failure_ && generation_.is_running()) {
    failed_collectives_.observe(views);
    generation_.failures.set_cause(failed_collectives_.cause());
  }
  if (generation_.is_healthy())
    generation_.add_detected_failure(transfers_.check(generation_.placement, views, generation_.now));
  if (generation_.is_healthy()) {
    warn_of_ranks_without_steps(views);
    exceeded_ = watchdog_.check(views, generation_.now, generation_.actions);
    if (exceeded_) {
      has_timed_out_ = true;
      request_stacks(exceeded_->diagnosis.culprits, wire::StackKind::main_thread, stack_time(generation_.limits));
      generation_.failures.add({exit_status::kTimeout, exceeded_->headline, exceeded_->diagnosis.culprits}, -kNever,
                               Failures::Kind::detected);
      if (!exceeded_->diagnosis.is_inconclusive) record_exceeded_limit();
    }
    const auto new_culprits = watchdog_.take_new_stall();
    const bool has_python = std::ranges::any_of(views, [](const auto& view) { return view && view->python; });
    if (new_culprits && has_python && !stack_query_.is_open())
      request_stacks(*new_culprits, wire::StackKind::from_hook, kQueryTimeout);
  }
  if (all_stacks_ == AllStacks::querying && generation_.is_healthy()) {
    const bool can_begin = !stack_query_.is_open();
    if (can_begin) request_stacks({}, wire::StackKind::main_thread, kAllStacksTimeout, kMaxRanks);
    all_stacks_ = can_begin ? AllStacks::collecting : AllStacks::asked;
  }
  if (!is_status_asked_) return;
  is_status_asked_ = false;
  for (const int rank : generation_.ranks.lost_ranks()) views[rank].reset();
  constexpr std::array kPhaseNames = {"running", "ending", "regrouping"};
  const char* phase = kPhaseNames.at(static_cast<std::size_t>(generation_.stage));
  generation_.actions.emplace_back(action::ShowStatus{phase, generation_.placement.hosts(), std::move(views)});
}

void StallMonitor::record_exceeded_limit() {
  if (exceeded_) generation_.actions.emplace_back(exceeded_->record());
  exceeded_.reset();
}

void StallMonitor::warn_of_ranks_without_steps(const RankStatuses& views) {
  if (generation_.now < step_check_at_) return;
  step_check_at_ = kNever;
  std::vector<int> unmarked;
  for (const auto& view : views) {
    if (view && view->progress.steps.done == 0 && view->state != wire::ProcessState::exited &&
        awaited_operation(view->progress) == nullptr &&
        (view->step_source == wire::StepSource::none ||
         (view->step_source != wire::StepSource::runtime && generation_.limits.first_step == kNever))) {
      unmarked.push_back(view->rank);
    }
  }
  if (unmarked.empty()) return;
  generation_.log(
      action::Severity::notice,
      fmt::format("warning: {} marked no step in {}, with an optimizer, hvd::Step or HVD_HEARTBEAT, and --timeout "
                  "cannot act before that. --job-timeout limits the whole job",
                  generation_.placement.ranks_label(unmarked), duration_text((generation_.now - began_).count())));
}

void StallMonitor::warn_if_no_steps() {
  const bool has_step_limit = generation_.limits.step_timeouts_without_libhvd &&
                              std::min(generation_.limits.first_step, generation_.limits.later_step) != kNever;
  if (!has_step_limit || has_marked_steps_) return;
  generation_.log(action::Severity::notice,
                  "warning: no rank marked a step, with an optimizer, hvd::Step or HVD_HEARTBEAT. --timeout and "
                  "--first-iter-timeout limit one "
                  "step; --job-timeout limits the whole job");
}

void StallMonitor::request_stacks(const std::vector<int>& first_wanted, wire::StackKind kind, Seconds timeout,
                                  std::size_t max_stacks) {
  // An agent serves one request at a time, and the checks come first.
  if (all_stacks_ == AllStacks::collecting) all_stacks_ = AllStacks::asked;
  std::map<int, std::vector<int>> ranks_by_host;
  std::set<int> chosen;
  const auto choose = [&](int rank, std::size_t limit) {
    if (chosen.size() >= limit || !generation_.ranks.is_running(rank) || chosen.contains(rank)) return;
    chosen.insert(rank);
    ranks_by_host[generation_.placement.host_of(rank)].push_back(rank);
  };
  for (const int rank : first_wanted) choose(rank, max_stacks / 2);
  for (int rank = 0; rank < generation_.placement.rank_count(); ++rank) choose(rank, max_stacks);

  std::vector<int> hosts;
  hosts.reserve(ranks_by_host.size());
  for (const auto& entry : ranks_by_host) hosts.push_back(entry.first);
  stacks_.clear();
  stack_kind_ = kind;
  stack_query_.begin(hosts, generation_.now + timeout + Seconds(0.25));
  for (auto& [host, ranks] : ranks_by_host) {
    generation_.send({host}, wire::StackRequest{stack_query_.id(), std::move(ranks), timeout.count(), kind});
  }
}

void StallMonitor::show_all_stacks() {
  all_stacks_ = AllStacks::unasked;
  std::vector<bool> has_answered(generation_.placement.rank_count());
  for (const wire::RankStack& stack : stacks_) has_answered[stack.rank] = true;
  for (int rank = 0; rank < generation_.placement.rank_count(); ++rank) {
    if (has_answered[rank]) continue;
    stacks_.push_back({rank, {}, generation_.ranks.is_running(rank) ? "its host has sent none" : "it has exited"});
  }
  const bool has_stacks = std::ranges::any_of(stacks_, [](const auto& stack) { return !stack.frames.empty(); });
  generation_.actions.emplace_back(
      action::ShowStacks{stacks_report(generation_.placement, stacks_, StackDetail::whole), has_stacks});
}

void StallMonitor::check_stacks() {
  stack_query_.close();
  if (all_stacks_ == AllStacks::collecting) return show_all_stacks();
  if (stack_kind_ == wire::StackKind::from_hook) {
    if (!stacks_.empty()) generation_.log(action::Severity::notice, stacks_report(generation_.placement, stacks_));
    return;
  }
  if (!has_timed_out_) {
    if (generation_.is_healthy() && generation_.ranks.any_running())
      generation_.add_detected_failure(mpi_.check(stacks_, generation_.now, generation_.actions));
    return;
  }
  if (!stacks_.empty() && generation_.is_running())
    generation_.log(action::Severity::error, stacks_report(generation_.placement, stacks_));
  const std::vector<int> outliers = outlier_ranks(stacks_);
  if (exceeded_ && !outliers.empty()) {
    exceeded_->diagnosis.culprits = outliers;
    exceeded_->headline.resize(exceeded_->headline.rfind(": "));
    exceeded_->headline +=
        fmt::format(": {} {} late, to judge by the stacks", generation_.placement.ranks_label(outliers),
                    outliers.size() == 1 ? "is" : "are");
    generation_.failures.revise_first({exit_status::kTimeout, exceeded_->headline, outliers});
  }
  record_exceeded_limit();
}

}  // namespace hvdrun
