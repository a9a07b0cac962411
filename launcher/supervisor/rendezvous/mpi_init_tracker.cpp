#include "launcher/supervisor/rendezvous/mpi_init_tracker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"

namespace hvdrun {
namespace {

constexpr Seconds kFirstLook{1};
/// Where no stack can be had, the other ranks get this long to exit too.
constexpr Seconds kBlindTimeout{3};
constexpr Seconds kLongestBetweenLooks{60};
/// Bounds the comparisons in a large job whose ranks all run programs of different names.
constexpr std::size_t kMaxLineages = 16;

std::string child_label(const wire::MpiCaller& caller) {
  return fmt::format("child process {} ({})", caller.pid, printable(caller.lineage.back()));
}

/// One rank calls MPI_Init in a program, and the other in a process that the same program has started.
bool is_below(const wire::MpiCaller& child, const wire::MpiCaller& other) {
  return other.lineage.size() < child.lineage.size() &&
         std::equal(other.lineage.begin(), other.lineage.end(), child.lineage.begin());
}

}  // namespace

void MpiInitTracker::begun(const wire::MpiBegun& begun, Seconds now, Actions& actions) {
  const int rank = begun.rank;
  call_ = begun.is_horovod ? "hvd.init()" : "MPI_Init";
  ++starts_[rank];
  if (starts_[rank] > most_starts_) {
    most_starts_ = starts_[rank];
    ranks_with_most_ = 0;
    waiting_since_ = now;
    children_.clear();
    by_lineage_.clear();
  }
  if (starts_[rank] < most_starts_) return;
  ++ranks_with_most_;
  if (begun.caller.lineage.empty()) return;
  if (begun.caller.descends_from_mpi_program) children_[rank] = begun.caller;
  if (by_lineage_.size() < kMaxLineages && !by_lineage_.contains(begun.caller.lineage)) {
    warn_of_child_in_place(begun, actions);
    by_lineage_.emplace(begun.caller.lineage, begun);
  }
}

/// It is only a warning, because a program can also start itself anew on one rank, as under a profiler.
void MpiInitTracker::warn_of_child_in_place(const wire::MpiBegun& begun, Actions& actions) {
  for (const auto& [lineage, known] : by_lineage_) {
    const bool is_child = is_below(begun.caller, known.caller);
    if (has_warned_of_child_ || (!is_child && !is_below(known.caller, begun.caller))) continue;
    const wire::MpiBegun& child = is_child ? begun : known;
    const wire::MpiBegun& other = is_child ? known : begun;
    has_warned_of_child_ = true;
    actions.emplace_back(action::Say{
        action::Severity::notice,
        fmt::format("warning: {} of {} has called MPI_Init, and takes that rank's place in MPI, while on rank {} {} "
                    "has called it itself. If the job hangs, start the child without the variables OMPI_*, PMIX_* "
                    "and PMI_*",
                    child_label(child.caller), placement_.rank_label(child.rank), other.rank,
                    printable(other.caller.lineage.back()))});
  }
}

void MpiInitTracker::rank_ended(const wire::RankEnded& ended, Seconds now) {
  if (ended.failed() || ended.stopped) return;
  if (!least_started_exit_ || starts_[ended.rank] < starts_[*least_started_exit_]) least_started_exit_ = ended.rank;
  if (!ended.skipped_mpi_finalize || unfinished_) return;
  unfinished_ = ended.rank;
  unfinished_since_ = now;
  next_look_ = now + kFirstLook;
}

std::optional<JobOutcome> MpiInitTracker::absentee() const {
  if (!least_started_exit_ || starts_[*least_started_exit_] == most_starts_) return std::nullopt;
  const int gone = *least_started_exit_;
  if (starts_[gone] > 0 && std::ssize(children_) == ranks_with_most_) {
    const auto& [rank, child] = *children_.begin();
    return JobOutcome{exit_status::kDeserted,
                      fmt::format("{} of {} has called MPI_Init, which waits for every rank, but {} has finished",
                                  child_label(child), placement_.rank_label(rank), placement_.rank_label(gone)),
                      {rank}};
  }
  return JobOutcome{
      exit_status::kDeserted,
      fmt::format("{} exited with status 0 while other ranks wait for it in {}", placement_.rank_label(gone),
                  call_of(children_.empty() ? gone : children_.begin()->first)),
      {gone}};
}

std::string MpiInitTracker::call_of(int rank) const {
  const auto child = children_.find(rank);
  return child == children_.end() ? call_ : fmt::format("{} of rank {}'s {}", call_, rank, child_label(child->second));
}

wire::Clocks MpiInitTracker::clocks(Seconds now) const {
  return {.stalled = has_waiters() ? (now - waiting_since_).count() : 0};
}

void MpiInitTracker::show_wait(RankViews& views, Seconds now) const {
  const wire::Clocks waited = clocks(now);
  for (auto& view : views) {
    if (!view || !has_waiters() || starts_[view->rank] < most_starts_ || !view->progress.groups.empty()) continue;
    view->clocks.merge(waited);
    view->progress.groups.push_back(
        {.oldest = {{call_of(view->rank), 0, waited.stalled, true, false, true}}, .keys = {0}});
  }
}

std::optional<JobOutcome> MpiInitTracker::judge(const std::vector<wire::RankStack>& stacks, Seconds now,
                                                Actions& actions) {
  const Seconds gone_for = now - unfinished_since_;
  const bool some_wait = std::any_of(stacks.begin(), stacks.end(), is_inside_mpi);
  const auto is_known = [](const wire::RankStack& stack) { return !stack.frames.empty(); };
  const bool is_blind = std::none_of(stacks.begin(), stacks.end(), is_known);
  if (!some_wait && (!is_blind || gone_for < kBlindTimeout)) {
    if (gone_for >= kBlindTimeout && !has_warned_) {
      has_warned_ = true;
      actions.emplace_back(action::Say{
          action::Severity::notice,
          fmt::format(
              "warning: {} exited with status 0 without MPI_Finalize; the job ends if another rank waits in MPI",
              placement_.rank_label(unfinished_.value()))});
    }
    next_look_ = is_blind ? unfinished_since_ + kBlindTimeout : now + std::min(gone_for, kLongestBetweenLooks);
    return std::nullopt;
  }
  return JobOutcome{exit_status::kDeserted,
                    fmt::format("{} exited with status 0 without MPI_Finalize, while other ranks {}",
                                placement_.rank_label(unfinished_.value()),
                                some_wait ? "wait for it in MPI" : "still run, and would wait for it for ever"),
                    {unfinished_.value()}};
}

}  // namespace hvdrun
