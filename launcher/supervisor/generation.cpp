#include "launcher/supervisor/generation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/outcomes.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

/// A user who sets tight limits wants a quick end; a debugger needs seconds to load a large program.
Seconds stack_time(const Limits& limits) {
  return std::clamp(std::min({limits.stall_shutdown, limits.deadlock, limits.first_step, limits.later_step}) / 4,
                    Seconds(2), Seconds(15));
}

/// When to look whether the step limits that the user has asked for have any step to act on.
Seconds first_step_check(const Limits& limits) {
  return std::min(limits.first_step + Seconds(1), std::max(10 * limits.later_step, Seconds(30)));
}

}  // namespace

Generation::Generation(Placement placement, const Limits& limits, Seconds now)
    : placement_(std::move(placement)),
      limits_(limits),
      now_(now),
      began_(now),
      step_check_at_(limits.cover_heartbeats ? now + first_step_check(limits) : kNever),
      watchdog_(limits, placement_, now) {}

void Generation::on(int host, const wire::RankStarted& started) {
  expect_own_rank(host, started.rank);
  say(action::Severity::detail, fmt::format("{} has pid {}", placement_.rank_label(started.rank), started.pid));
  actions_.emplace_back(action::Record{
      "rank_start", {{"rank", started.rank}, {"host", placement_.hosts()[host].name}, {"pid", started.pid}}});
}

void Generation::on(int host, const wire::RankEnded& ended, Seconds at) {
  expect_own_rank(host, ended.rank);
  // An agent that has failed still tells of the ranks that it ends.
  if (ranks_.is_lost(host)) return;
  if (!ranks_.is_running(ended.rank)) throw protocol::ProtocolError("the end of a rank that was not running");
  ranks_.rank_ended(ended.rank);
  say(action::Severity::detail, fmt::format("{} {}", placement_.rank_label(ended.rank), fate_of(ended)));
  actions_.emplace_back(exit_record(placement_.hosts()[host].name, ended));
  if (!ended.stopped) std::erase(stopped_ranks_, ended.rank);
  has_marked_steps_ |= ended.marked_steps;
  failures_.rank_ended(ended, at);
  mpi_.rank_ended(ended, now_);
}

void Generation::on(int host, const wire::RankAborted& aborted) {
  expect_own_rank(host, aborted.rank);
  if (!stopping_) failures_.rank_aborted(aborted, now_);
}

void Generation::on(int host, const wire::MpiBegun& begun) {
  expect_own_rank(host, begun.rank);
  mpi_.begun(begun, now_, actions_);
}

void Generation::on(int host, const wire::UnknownHeartbeat& unknown) {
  expect_own_rank(host, unknown.rank);
  if (warned_of_heartbeat_) return;
  warned_of_heartbeat_ = true;
  say(action::Severity::notice,
      fmt::format("warning: {} wrote {} to HVD_HEARTBEAT, which is ignored. An empty line or 'step' "
                  "ends a step, and 'pause' holds the limits",
                  placement_.rank_label(unknown.rank), quote(unknown.word)));
}

void Generation::on(int host, const wire::Rejoining& rejoining) {
  expect_own_rank(host, rejoining.rank);
  failures_.rank_gave_up(rejoining.rank, now_);
}

void Generation::on(int host, const wire::FenceEnter& entry) {
  // The workers have been told that the generation is over, or are being stopped. Other fences go on, since a rank may
  // leave through MPI_Finalize in its grace period.
  const bool is_elastic =
      entry.name.ends_with(protocol::kSyncedMeeting) || entry.name.ends_with(protocol::kFinishedMeeting);
  if (!is_elastic || !is_superseded_) send(fences_.enter(host, entry));
}

void Generation::on(int host, const wire::FetchRequest& request) {
  if (request.asker != host || !placement_.has_rank(request.rank)) throw protocol::ProtocolError("a bad fetch");
  send(action::Send{{placement_.host_of(request.rank)}, request});
}

void Generation::on(int /*host*/, const wire::FetchReply& reply) {
  if (reply.asker < 0 || reply.asker >= placement_.host_count()) throw protocol::ProtocolError("a bad fetch reply");
  send(action::Send{{reply.asker}, reply});
}

void Generation::on(int host, const wire::Departure& departure) {
  expect_own_rank(host, departure.rank);
  failures_.rank_departed(departure.rank);
  if (!departure.and_later) transfers_.rank_departed(now_);
  announce(sessions_.departed(departure));
}

void Generation::on(int host, const wire::AgentKeepalive& keepalive) {
  for (const int rank : keepalive.frozen_ranks) expect_own_rank(host, rank);
  // Stopping a rank lets it run again.
  if (!stopping_) ranks_.set_frozen(host, keepalive.frozen_ranks);
  watchdog_.hear(host, keepalive.clocks, now_);
}

void Generation::on(int host, const wire::SurveyReply& reply) {
  if (!survey_.accept(host, reply.id)) return;
  const int first = placement_.first_rank(host);
  for (int rank = first; rank < first + placement_.hosts()[host].slots; ++rank) {
    if (ranks_.is_running(rank)) views_[rank] = wire::RankView{rank};
  }
  wire::Clocks clocks;
  for (const wire::RankView& view : reply.ranks) {
    expect_own_rank(host, view.rank);
    views_[view.rank] = view;
    clocks.merge(view.clocks);
  }
  watchdog_.hear(host, clocks, now_);
}

void Generation::on(int host, const wire::StackReply& reply) {
  for (const wire::RankStack& stack : reply.stacks) expect_own_rank(host, stack.rank);
  stacks_.add(host, reply);
}

void Generation::host_lost(int host, const LinkFailure& failure, bool is_cause) {
  if (ranks_.is_lost(host)) return;
  std::vector<int> ranks = ranks_.host_lost(host);
  survey_.excuse(host);
  stacks_.host_lost(host);
  watchdog_.hear(host, {}, now_);
  if (stopping_) return;
  actions_.emplace_back(action::Record{
      "host_lost", {{"host", placement_.hosts()[host].name}, {"culprits", ranks}, {"message", failure.cause}}});
  if (ranks.empty() && !is_cause) {
    return say(action::Severity::notice,
               fmt::format("lost {} after its ranks had finished: {}", placement_.label(host), failure.cause));
  }
  JobOutcome outcome = hvdrun::host_lost(placement_, host, failure);
  outcome.culprits = std::move(ranks);
  failures_.add(std::move(outcome), now_ - Failures::kHeadStart, Failures::Kind::lost_host);
  if (is_cause) failures_.blame_latest();
}

void Generation::review(bool some_host_is_silent) {
  some_host_is_silent_ = some_host_is_silent;
  if (!stopping_) announce(sessions_.take_batches());
  if (!is_watching()) return;
  watchdog_.hear(placement_.host_count(), mpi_.clocks(now_), now_);
  watchdog_.review(now_, actions_);
}

void Generation::ask_status() { status_asked_ = true; }

Actions Generation::advance() {
  if (survey_.conclude(now_)) conclude_survey();
  if (const auto stacks = stacks_.conclude(now_)) judge_stacks(*stacks);
  if (is_watching() && has_running_ranks()) {
    if (auto outcome = mpi_.absentee()) failures_.add(std::move(*outcome), now_, Failures::Kind::judged);
  }
  if (is_watching() && now_ >= mpi_.next_look()) {
    mpi_.looking();
    stacks_.begin({}, true, now_, Seconds(3), actions_);
  }
  if (!survey_.is_open() && (status_asked_ || (is_watching() && now_ >= survey_due()))) begin_survey();
  return std::exchange(actions_, {});
}

Seconds Generation::next_deadline() const {
  const Seconds answers = std::min(survey_.deadline(), stacks_.deadline());
  if (is_watching()) return std::min({answers, mpi_.next_look(), survey_.is_open() ? kNever : survey_due()});
  return std::min(answers, !stopping_ && failures_.settled_at() > now_ ? failures_.settled_at() : kNever);
}

void Generation::begin_survey() {
  views_.assign(placement_.rank_count(), std::nullopt);
  for (int rank = 0; rank < placement_.rank_count(); ++rank) {
    if (!ranks_.is_running(rank)) views_[rank] = wire::RankView{.rank = rank, .state = wire::ProcessState::exited};
  }
  std::vector<int> hosts = ranks_.hosts_in_reach();
  const wire::Survey question{survey_.begin(hosts, now_ + kSurveyTime)};
  send(action::Send{std::move(hosts), question});
}

void Generation::conclude_survey() {
  RankViews views = std::exchange(views_, {});
  mpi_.show_wait(views, now_);
  if (is_watching()) {
    if (auto outcome = transfers_.judge(placement_, views, now_))
      failures_.add(std::move(*outcome), now_, Failures::Kind::judged);
  }
  if (is_watching()) {
    warn_of_idle_limits(views);
    breach_ = watchdog_.judge(views, now_, actions_);
    if (breach_) {
      limit_reached_ = true;
      stacks_.begin(breach_->diagnosis.culprits, false, now_, stack_time(limits_), actions_);
      failures_.add({exit_status::kLimit, breach_->headline, breach_->diagnosis.culprits}, -kNever,
                    Failures::Kind::judged);
      if (!breach_->diagnosis.is_blind) record_breach();
    }
  }
  if (status_asked_) {
    status_asked_ = false;
    for (const int rank : ranks_.lost_ranks()) views[rank].reset();
    actions_.emplace_back(action::ShowStatus{is_superseded_ ? "regrouping"
                                             : stopping_    ? "ending"
                                                            : "running",
                                             placement_.hosts(), std::move(views)});
  }
}

void Generation::record_breach() {
  if (breach_) actions_.emplace_back(breach_->record());
  breach_.reset();
}

void Generation::warn_of_idle_limits(const RankViews& views) {
  if (now_ < step_check_at_) return;
  step_check_at_ = kNever;
  std::vector<int> unmarked;
  for (const auto& view : views) {
    if (view && view->progress.steps.done == 0 && view->state != wire::ProcessState::exited &&
        awaited_operation(view->progress) == nullptr &&
        (view->step_source == wire::StepSource::none ||
         (view->step_source == wire::StepSource::heartbeat && limits_.first_step == kNever))) {
      unmarked.push_back(view->rank);
    }
  }
  if (unmarked.empty()) return;
  say(action::Severity::notice,
      fmt::format("warning: {} marked no step in {}, with hvd::Step or HVD_HEARTBEAT, and --timeout "
                  "cannot act before that. --job-timeout limits the whole job",
                  placement_.ranks_label(unmarked), duration_text((now_ - began_).count())));
}

void Generation::judge_stacks(const std::vector<wire::RankStack>& stacks) {
  if (limit_reached_) {
    if (!stacks.empty() && !stopping_) say(action::Severity::error, stacks_report(placement_, stacks));
    if (const std::vector<int> odd = odd_ones_out(stacks); breach_ && !odd.empty()) {
      breach_->diagnosis.culprits = odd;
      breach_->headline.resize(breach_->headline.rfind(": "));
      breach_->headline += fmt::format(": {} {} late, to judge by the stacks", placement_.ranks_label(odd),
                                       odd.size() == 1 ? "is" : "are");
      failures_.revise_first({exit_status::kLimit, breach_->headline, odd});
    }
    record_breach();
  } else if (is_watching() && has_running_ranks()) {
    if (auto outcome = mpi_.judge(stacks, now_, actions_))
      failures_.add(std::move(*outcome), now_, Failures::Kind::judged);
  }
}

bool Generation::must_stop() const {
  if (!failures_.any()) return false;
  if (limit_reached_) return !stacks_.is_open() || !has_running_ranks();
  if (!has_running_ranks() || failures_.settled_at() == -kNever) return true;
  return now_ >= failures_.settled_at() && !some_host_is_silent_;
}

void Generation::stop() {
  if (stopping_) return;
  stopping_ = true;
  record_breach();
  failed_before_stop_ = failures_.any();
  const std::vector<int> failed = failures_.failed_ranks();
  for (int rank = 0; rank < placement_.rank_count(); ++rank) {
    // A rank that has called MPI_Abort waits to be ended, but that is its own doing.
    const bool has_aborted = !limit_reached_ && std::binary_search(failed.begin(), failed.end(), rank);
    if (ranks_.is_running(rank) && !has_aborted) stopped_ranks_.push_back(rank);
  }
  // Said at once too, because the report has to wait for the other ranks and for all output.
  if (failed_before_stop_ && has_running_ranks() && !limit_reached_) {
    say(action::Severity::notice, last_line(failures_.outcome(ranks_.frozen_ranks()).report) + "; stopping the job");
  }
}

GenerationFailure Generation::failure_summary() const {
  return {
      .status = failures_.outcome(ranks_.frozen_ranks()).status,
      .is_lost_host = failures_.first_kind() == Failures::Kind::lost_host,
      .every_rank_failed = failures_.count(Failures::Kind::own) >= static_cast<std::size_t>(placement_.rank_count()),
      .some_rank_finished = has_finished_rank()};
}

JobOutcome Generation::supersede() {
  stopping_ = is_superseded_ = true;
  record_breach();
  if (!failures_.any()) return {};
  JobOutcome outcome = failures_.outcome(ranks_.frozen_ranks());
  record_failure(outcome);
  return outcome;
}

void Generation::doubt(int host) {
  std::erase_if(stopped_ranks_, [&](int rank) { return placement_.host_of(rank) == host; });
}

/// Returns the ranks whose failures followed on.
std::vector<int> Generation::record_failure(const JobOutcome& outcome) {
  std::vector<int> follow_on = failures_.failed_ranks();
  std::erase_if(follow_on,
                [&](int rank) { return std::binary_search(outcome.culprits.begin(), outcome.culprits.end(), rank); });
  actions_.emplace_back(action::Record{"failure",
                                       {{"culprits", outcome.culprits},
                                        {"follow_on", follow_on},
                                        {"stopped", stopped_ranks_},
                                        {"status", outcome.status},
                                        {"message", last_line(outcome.report)}}});
  return follow_on;
}

JobOutcome Generation::conclude(JobOutcome otherwise) {
  JobOutcome outcome = failed_before_stop_ ? failures_.outcome(ranks_.frozen_ranks()) : std::move(otherwise);
  std::string others;
  if (failed_before_stop_) {
    if (const std::vector<int> follow_on = record_failure(outcome); !follow_on.empty()) {
      others =
          fmt::format("first failure: {}\nfollow-on failures: {}\n", last_line(outcome.report), ranks_text(follow_on));
    }
  } else if (outcome.status == exit_status::kSuccess) {
    if (const auto loss = failures_.survived_loss()) say(action::Severity::notice, "warning: " + *loss);
  }
  const bool has_step_limit = limits_.cover_heartbeats && std::min(limits_.first_step, limits_.later_step) != kNever;
  const bool may_be_misread = outcome.status == exit_status::kSuccess || limit_reached_;
  if (has_step_limit && may_be_misread && !has_marked_steps_) {
    say(action::Severity::notice,
        "warning: no rank marked a step, with hvd::Step or HVD_HEARTBEAT. --timeout and --first-iter-timeout limit one "
        "step; --job-timeout limits the whole job");
  }
  if (!stopped_ranks_.empty()) others += fmt::format("stopped {}\n", ranks_text(stopped_ranks_));
  outcome.report = others + outcome.report;
  return outcome;
}

void Generation::expect_own_rank(int host, int rank) const {
  if (!placement_.has_rank(rank) || placement_.host_of(rank) != host) {
    throw protocol::ProtocolError(fmt::format("rank {} is not one of this host's", rank));
  }
}

void Generation::send(std::optional<action::Send> message) {
  if (message) actions_.emplace_back(std::move(*message));
}

void Generation::announce(const std::vector<wire::Departure>& departures) {
  for (const wire::Departure& departure : departures) send(action::Send{placement_.all_hosts(), departure});
}

void Generation::say(action::Severity severity, std::string text) {
  actions_.emplace_back(action::Say{severity, std::move(text)});
}

}  // namespace hvdrun
