#include "launcher/supervisor/rendezvous/mpi_init_tracker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"

namespace hvdrun {
namespace {

constexpr Seconds kFirstStackCheck{1};
/// Where no tool can take a stack, the other ranks get this long to exit too.
constexpr Seconds kNoStacksTimeout{3};
constexpr Seconds kMaxStackCheckInterval{60};
/// Bounds the comparisons in a large job whose ranks all run programs of different names.
constexpr std::size_t kMaxProcessChains = 16;

std::string child_label(const wire::MpiCaller& caller) {
  return fmt::format("child process {} ({})", caller.pid, printable(caller.process_chain.back()));
}

/// One rank calls MPI_Init in a program, and the other in a process that the same program has started.
bool is_below(const wire::MpiCaller& child, const wire::MpiCaller& other) {
  return other.process_chain.size() < child.process_chain.size() &&
         std::equal(other.process_chain.begin(), other.process_chain.end(), child.process_chain.begin());
}

}  // namespace

void MpiInitTracker::begun(const wire::MpiInitStarted& begun, Seconds now, Actions& actions) {
  const int rank = begun.rank;
  call_ = begun.is_horovod ? "hvd.init()" : "MPI_Init";
  ++starts_[rank];
  if (starts_[rank] > max_starts_) {
    max_starts_ = starts_[rank];
    ranks_at_max_ = 0;
    waiting_since_ = now;
    children_.clear();
    by_process_chain_.clear();
  }
  if (starts_[rank] < max_starts_) return;
  ++ranks_at_max_;
  if (begun.caller.process_chain.empty()) return;
  if (begun.caller.descends_from_mpi_program) children_[rank] = begun.caller;
  if (by_process_chain_.size() < kMaxProcessChains && !by_process_chain_.contains(begun.caller.process_chain)) {
    warn_of_child_in_place(begun, actions);
    by_process_chain_.emplace(begun.caller.process_chain, begun);
  }
}

/// It is only a warning, because a program can also start itself anew on one rank, as under a profiler.
void MpiInitTracker::warn_of_child_in_place(const wire::MpiInitStarted& begun, Actions& actions) {
  for (const auto& [process_chain, known] : by_process_chain_) {
    const bool is_child = is_below(begun.caller, known.caller);
    if (has_warned_of_child_ || (!is_child && !is_below(known.caller, begun.caller))) continue;
    const wire::MpiInitStarted& child = is_child ? begun : known;
    const wire::MpiInitStarted& other = is_child ? known : begun;
    has_warned_of_child_ = true;
    actions.emplace_back(action::Log{
        action::Severity::notice,
        fmt::format("warning: {} of {} has called MPI_Init, and takes that rank's place in MPI, while on rank {} {} "
                    "has called it itself. If the job hangs, start the child without the variables OMPI_*, PMIX_* "
                    "and PMI_*",
                    child_label(child.caller), placement_.rank_label(child.rank), other.rank,
                    printable(other.caller.process_chain.back()))});
  }
}

void MpiInitTracker::rank_ended(const wire::RankEnded& ended, Seconds now) {
  if (ended.failed() || ended.stopped) return;
  if (!least_started_exit_ || starts_[ended.rank] < starts_[*least_started_exit_]) least_started_exit_ = ended.rank;
  if (!ended.skipped_mpi_finalize || unfinished_) return;
  unfinished_ = ended.rank;
  unfinished_since_ = now;
  next_stack_check_ = now + kFirstStackCheck;
}

std::optional<JobOutcome> MpiInitTracker::missing_rank() const {
  if (!least_started_exit_ || starts_[*least_started_exit_] == max_starts_) return std::nullopt;
  const int gone = *least_started_exit_;
  if (starts_[gone] > 0 && std::ssize(children_) == ranks_at_max_) {
    const auto& [rank, child] = *children_.begin();
    return JobOutcome{exit_status::kEarlyExit,
                      fmt::format("{} of {} has called MPI_Init, which waits for every rank, but {} has finished",
                                  child_label(child), placement_.rank_label(rank), placement_.rank_label(gone)),
                      {rank}};
  }
  return JobOutcome{
      exit_status::kEarlyExit,
      fmt::format("{} exited with status 0 while other ranks wait for it in {}", placement_.rank_label(gone),
                  call_of(children_.empty() ? gone : children_.begin()->first)),
      {gone}};
}

std::string MpiInitTracker::call_of(int rank) const {
  const auto child = children_.find(rank);
  return child == children_.end() ? call_ : fmt::format("{} of rank {}'s {}", call_, rank, child_label(child->second));
}

wire::WaitTimes MpiInitTracker::clocks(Seconds now) const {
  return {.stalled = has_waiters() ? (now - waiting_since_).count() : 0};
}

void MpiInitTracker::show_wait(RankStatuses& views, Seconds now) const {
  const wire::WaitTimes waited = clocks(now);
  for (auto& view : views) {
    if (!view || !has_waiters() || starts_[view->rank] < max_starts_ || !view->progress.groups.empty()) continue;
    view->clocks.merge(waited);
    view->progress.groups.push_back(
        {.oldest = {{call_of(view->rank), 0, waited.stalled, true, false, true}}, .keys = {0}});
  }
}

std::optional<JobOutcome> MpiInitTracker::check(const std::vector<wire::RankStack>& stacks, Seconds now,
                                                Actions& actions) {
  const Seconds gone_for = now - unfinished_since_;
  const bool some_wait = std::ranges::any_of(stacks, is_inside_mpi);
  const auto is_known = [](const wire::RankStack& stack) { return !stack.frames.empty(); };
  const bool is_inconclusive = std::ranges::none_of(stacks, is_known);
  if (!some_wait && (!is_inconclusive || gone_for < kNoStacksTimeout)) {
    if (gone_for >= kNoStacksTimeout && !has_warned_) {
      has_warned_ = true;
      actions.emplace_back(action::Log{
          action::Severity::notice,
          fmt::format(
              "warning: {} exited with status 0 without MPI_Finalize; the job ends if another rank waits in MPI",
              placement_.rank_label(unfinished_.value()))});
    }
    next_stack_check_ =
        is_inconclusive ? unfinished_since_ + kNoStacksTimeout : now + std::min(gone_for, kMaxStackCheckInterval);
    return std::nullopt;
  }
  return JobOutcome{exit_status::kEarlyExit,
                    fmt::format("{} exited with status 0 without MPI_Finalize, while other ranks {}",
                                placement_.rank_label(unfinished_.value()),
                                some_wait ? "wait for it in MPI" : "still run, and would wait for it for ever"),
                    {unfinished_.value()}};
}

}  // namespace hvdrun
