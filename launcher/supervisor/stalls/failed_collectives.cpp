#include "launcher/supervisor/stalls/failed_collectives.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <functional>

#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"

namespace hvdrun {
namespace {

using wire::ProcessState;

/// A collective that fails sooner has lost a connection, and a rank that has not come to it may just be slower.
constexpr double kShortestTimeout = 0.9;

/// Shows the collectives that the rank has failed in, or was in, as ones that it still waits in.
void keep_waiting(wire::RankStatus& view) {
  for (protocol::GroupProgress& group : view.progress.groups) {
    if (group.failed) {
      group.oldest = {*group.failed};
      group.keys.assign(1, group.failed->key);
    }
    if (!group.failed && view.state != ProcessState::exited) continue;
    for (protocol::PendingOperation& operation : group.oldest) {
      operation.awaited = true;
      view.state = ProcessState::sleeping;
    }
  }
}

}  // namespace

bool has_failed_in_collective(const wire::RankEnded& ended) {
  const bool was_aborted = ended.signal == SIGABRT || ended.code == exit_status::for_signal(SIGABRT);
  return ended.failed() && std::ranges::any_of(ended.process_groups, [&](const protocol::GroupProgress& group) {
           return group.failed || (was_aborted && !group.oldest.empty());
         });
}

void FailedCollectives::rank_ended(const wire::RankEnded& ended) {
  if (ended.stopped) return;
  if (!first_failed_ && has_failed_in_collective(ended)) first_failed_ = ended.rank;
  ended_[ended.rank] = {.rank = ended.rank,
                        .state = ProcessState::exited,
                        .step_source = wire::StepSource::python,
                        .progress = {.steps = {.done = ended.steps.value_or(0)}, .groups = ended.process_groups}};
}

void FailedCollectives::observe(const RankStatuses& views) {
  if (first_failed_) running_ = views;
}

std::optional<JobOutcome> FailedCollectives::cause() const {
  if (!first_failed_ || (running_.empty() && std::ssize(ended_) < placement_.rank_count())) return std::nullopt;
  RankStatuses views = running_;
  views.resize(placement_.rank_count());
  for (const auto& [rank, view] : ended_) views[rank] = view;
  for (auto& view : views) {
    if (!view) return std::nullopt;
    keep_waiting(*view);
  }

  Diagnosis diagnosis = diagnose_wait(views, {*first_failed_});
  const auto is_idle = [&](int rank) { return awaited_operation(views[rank].value().progress) == nullptr; };
  const auto has_exited = [&](int rank) { return views[rank].value().state == ProcessState::exited; };
  std::vector<int>& culprits = diagnosis.culprits;
  // A rank can also abort for a reason of its own, while a collective that it does not wait for is pending.
  const protocol::Progress& last = ended_.at(*first_failed_).progress;
  const auto has_failure = [](const protocol::GroupProgress& group) { return group.failed.has_value(); };
  const bool has_waited = awaited_operation(last) != nullptr || std::ranges::any_of(last.groups, has_failure);
  std::string headline;
  if (has_waited && std::ranges::any_of(culprits, has_exited)) {
    std::erase_if(culprits, std::not_fn(has_exited));
    headline =
        fmt::format("{} exited while others waited in {}", placement_.ranks_label(culprits), diagnosis.operation);
  } else if (has_waited && std::ranges::any_of(culprits, is_idle) && diagnosis.seconds >= kShortestTimeout) {
    headline = fmt::format("{} timed out after waiting {} for {}", diagnosis.operation,
                           duration_text(diagnosis.seconds), placement_.ranks_label(culprits));
  } else {
    diagnosis = diagnose_mismatch(views, *first_failed_);
    if (diagnosis.culprits.empty()) return std::nullopt;
    headline = fmt::format("{} failed, since {} did not call it as the others did", diagnosis.operation,
                           placement_.ranks_label(diagnosis.culprits));
  }
  return JobOutcome{
      .report = fmt::format("the cause:{}\n{}", diagnosis_details(placement_, views, diagnosis), headline),
      .culprits = diagnosis.culprits};
}

}  // namespace hvdrun
