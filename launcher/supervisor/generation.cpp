#include "launcher/supervisor/generation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/outcomes.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {

void Generation::on(int host, const wire::RankStarted& started) {
  context_.expect_own_rank(host, started.rank);
  context_.log(action::Severity::detail,
               fmt::format("{} has pid {}", context_.placement.rank_label(started.rank), started.pid));
  context_.actions.emplace_back(action::LogEvent{
      "rank_start", {{"rank", started.rank}, {"host", context_.placement.hosts()[host].name}, {"pid", started.pid}}});
}

void Generation::on(int host, const wire::RankEnded& ended, Seconds at) {
  context_.expect_own_rank(host, ended.rank);
  // An agent that has failed still reports the ranks that it stops.
  if (context_.ranks.is_lost(host)) return;
  if (!context_.ranks.is_running(ended.rank)) throw protocol::ProtocolError("the end of a rank that was not running");
  context_.ranks.rank_ended(ended.rank);
  context_.log(action::Severity::detail,
               fmt::format("{} {}", context_.placement.rank_label(ended.rank), describe_exit(ended)));
  context_.actions.emplace_back(exit_record(context_.placement.hosts()[host].name, ended));
  if (!ended.stopped) std::erase(stopped_ranks_, ended.rank);
  context_.failures.rank_ended(ended, at);
  stalls_.rank_ended(ended);
}

void Generation::on(int host, const wire::RankAborted& aborted) {
  context_.expect_own_rank(host, aborted.rank);
  if (context_.is_running()) context_.failures.rank_aborted(aborted, context_.now);
}

void Generation::on(int host, const wire::Rejoining& rejoining) {
  context_.expect_own_rank(host, rejoining.rank);
  context_.failures.rank_gave_up(rejoining.rank, context_.now);
}

void Generation::on(int host, const wire::FenceEnter& entry) {
  // A superseded generation must not complete elastic::run's fences. Other fences go on, since a rank may
  // leave through MPI_Finalize in its grace period.
  const bool is_elastic =
      entry.name.ends_with(protocol::kSyncedBarrier) || entry.name.ends_with(protocol::kFinishedBarrier);
  if (!is_elastic || context_.stage != Stage::superseded) send(fences_.enter(host, entry));
}

void Generation::on(int host, const wire::FetchRequest& request) {
  if (request.asker != host || !context_.placement.has_rank(request.rank)) throw protocol::ProtocolError("a bad fetch");
  send(action::Send{{context_.placement.host_of(request.rank)}, request});
}

void Generation::on(int /*host*/, const wire::FetchReply& reply) {
  if (reply.asker < 0 || reply.asker >= context_.placement.host_count())
    throw protocol::ProtocolError("a bad fetch reply");
  send(action::Send{{reply.asker}, reply});
}

void Generation::on(int host, const wire::Departure& departure) {
  context_.expect_own_rank(host, departure.rank);
  context_.failures.rank_departed(departure.rank);
  if (!departure.and_later) stalls_.rank_left_session();
  announce(store_.departed(departure));
}

void Generation::host_lost(int host, const LinkFailure& failure, bool is_cause) {
  if (context_.ranks.is_lost(host)) return;
  std::vector<int> ranks = context_.ranks.host_lost(host);
  stalls_.host_lost(host);
  if (!context_.is_running()) return;
  context_.actions.emplace_back(action::LogEvent{"host_lost",
                                                 {{"host", context_.placement.hosts()[host].name},
                                                  {"culprits", ranks},
                                                  {"message", failure.cause},
                                                  {"silent_seconds", failure.silent_seconds}}});
  if (ranks.empty() && !is_cause) {
    return context_.log(action::Severity::notice, fmt::format("lost {} after its ranks had finished: {}",
                                                              context_.placement.label(host), failure.cause));
  }
  JobOutcome outcome = hvdrun::host_lost(context_.placement, host, failure);
  outcome.culprits = std::move(ranks);
  context_.failures.add(std::move(outcome), context_.now - Failures::kHeadStart, Failures::Kind::lost_host);
  if (is_cause) context_.failures.blame_latest();
}

void Generation::review(bool some_host_is_silent) {
  some_host_is_silent_ = some_host_is_silent;
  if (context_.is_running()) announce(store_.take_batches());
  stalls_.review();
}

Actions Generation::advance() {
  stalls_.advance();
  return std::exchange(context_.actions, {});
}

Seconds Generation::next_deadline() const {
  const bool awaits_cause = context_.is_running() && context_.failures.settled_at() > context_.now;
  return std::min(stalls_.next_deadline(), awaits_cause ? context_.failures.settled_at() : kNever);
}

bool Generation::must_stop() const {
  if (!context_.failures.any()) return false;
  if (stalls_.has_timed_out()) return !stalls_.is_collecting_stacks() || !has_running_ranks();
  if (!has_running_ranks() || context_.failures.settled_at() == -kNever) return true;
  return context_.now >= context_.failures.settled_at() && !some_host_is_silent_;
}

void Generation::stop() {
  if (!context_.is_running()) return;
  context_.stage = Stage::stopping;
  stalls_.record_exceeded_limit();
  failed_before_stop_ = context_.failures.any();
  const std::vector<int> failed = context_.failures.failed_ranks();
  for (int rank = 0; rank < context_.placement.rank_count(); ++rank) {
    // A rank that has called MPI_Abort waits to be ended, but that is its own doing.
    const bool has_aborted = !stalls_.has_timed_out() && std::ranges::binary_search(failed, rank);
    if (context_.ranks.is_running(rank) && !has_aborted) stopped_ranks_.push_back(rank);
  }
  // The cause is logged now too, because the final report has to wait for the other ranks and for all output.
  if (failed_before_stop_ && has_running_ranks() && !stalls_.has_timed_out()) {
    context_.log(action::Severity::notice, last_line(failure().report) + "; stopping the job");
  }
}

GenerationFailure Generation::failure_summary() const {
  return {.status = failure().status,
          .is_lost_host = context_.failures.first_kind() == Failures::Kind::lost_host,
          .every_rank_failed =
              context_.failures.count(Failures::Kind::own) >= static_cast<std::size_t>(context_.placement.rank_count()),
          .some_rank_finished = has_finished_rank()};
}

JobOutcome Generation::supersede() {
  context_.stage = Stage::superseded;
  stalls_.record_exceeded_limit();
  if (!context_.failures.any()) return {};
  JobOutcome outcome = failure();
  record_failure(outcome);
  return outcome;
}

void Generation::mark_unconfirmed(int host) {
  std::erase_if(stopped_ranks_, [&](int rank) { return context_.placement.host_of(rank) == host; });
}

/// Returns the ranks whose failures followed on.
std::vector<int> Generation::record_failure(const JobOutcome& outcome) {
  std::vector<int> follow_on = context_.failures.failed_ranks();
  std::erase_if(follow_on, [&](int rank) { return std::ranges::binary_search(outcome.culprits, rank); });
  context_.actions.emplace_back(action::LogEvent{"failure",
                                                 {{"culprits", outcome.culprits},
                                                  {"follow_on", follow_on},
                                                  {"stopped", stopped_ranks_},
                                                  {"status", outcome.status},
                                                  {"message", last_line(outcome.report)}}});
  return follow_on;
}

JobOutcome Generation::conclude(JobOutcome otherwise) {
  JobOutcome outcome = failed_before_stop_ ? failure() : std::move(otherwise);
  std::string others;
  if (failed_before_stop_) {
    if (const std::vector<int> follow_on = record_failure(outcome); !follow_on.empty()) {
      others =
          fmt::format("first failure: {}\nfollow-on failures: {}\n", last_line(outcome.report), ranks_text(follow_on));
    }
  } else if (outcome.status == exit_status::kSuccess) {
    if (const auto loss = context_.failures.survived_loss())
      context_.log(action::Severity::notice, "warning: " + *loss);
  }
  if (outcome.status == exit_status::kSuccess || stalls_.has_timed_out()) stalls_.warn_if_no_steps();
  if (!stopped_ranks_.empty()) others += fmt::format("stopped {}\n", ranks_text(stopped_ranks_));
  outcome.report = others + outcome.report;
  return outcome;
}

void Generation::send(std::optional<action::Send> message) {
  if (message) context_.actions.emplace_back(std::move(*message));
}

void Generation::announce(const std::vector<wire::Departure>& departures) {
  for (const wire::Departure& departure : departures) send(action::Send{context_.placement.all_hosts(), departure});
}

}  // namespace hvdrun
