#include "launcher/supervisor/mpi_attendance.hpp"

#include <fmt/core.h>

#include <utility>

#include "launcher/exit_status.hpp"
#include "launcher/supervisor/stall_reports.hpp"

namespace hvdrun {
namespace {

constexpr Seconds kFirstLook{1};
/// Where no stack can be had, the other ranks get this long to exit too.
constexpr Seconds kBlindPatience{3};
constexpr Seconds kLongestBetweenLooks{60};

}  // namespace

void MpiAttendance::begun(const wire::MpiBegun& begun, Seconds now) {
  const int rank = begun.rank;
  call_ = begun.is_horovod ? "hvd.init()" : "MPI_Init";
  if (++starts_[rank] > most_starts_) {
    most_starts_ = starts_[rank];
    ranks_with_most_ = 0;
    waiting_since_ = now;
  }
  if (starts_[rank] == most_starts_) ++ranks_with_most_;
}

void MpiAttendance::rank_ended(const wire::RankEnded& ended, Seconds now) {
  if (ended.failed() || ended.stopped) return;
  if (!least_started_exit_ || starts_[ended.rank] < starts_[*least_started_exit_]) least_started_exit_ = ended.rank;
  if (!ended.skipped_mpi_finalize || unfinished_) return;
  unfinished_ = ended.rank;
  unfinished_since_ = now;
  next_look_ = now + kFirstLook;
}

std::optional<Verdict> MpiAttendance::absentee() const {
  if (!least_started_exit_ || starts_[*least_started_exit_] == most_starts_) return std::nullopt;
  return Verdict{exit_status::kDeserted,
                 fmt::format("{} exited with status 0 while other ranks wait for it in {}",
                             placement_.rank_label(*least_started_exit_), call_),
                 {*least_started_exit_}};
}

wire::Clocks MpiAttendance::clocks(Seconds now) const {
  return {.stalled = has_waiters() ? (now - waiting_since_).count() : 0};
}

void MpiAttendance::show_wait(RankViews& views, Seconds now) const {
  const wire::Clocks waited = clocks(now);
  for (auto& view : views) {
    if (!view || !has_waiters() || starts_[view->rank] < most_starts_ || !view->progress.groups.empty()) continue;
    view->clocks.merge(waited);
    view->progress.groups.push_back({.oldest = {{call_, 0, waited.stalled, true}}, .keys = {0}});
  }
}

std::optional<Verdict> MpiAttendance::judge(const std::vector<wire::RankStack>& stacks, Seconds now, Actions& actions) {
  const Seconds gone_for = now - unfinished_since_;
  const bool some_wait = std::any_of(stacks.begin(), stacks.end(), is_inside_mpi);
  const auto is_known = [](const wire::RankStack& stack) { return !stack.frames.empty(); };
  const bool is_blind = std::none_of(stacks.begin(), stacks.end(), is_known);
  if (!some_wait && (!is_blind || gone_for < kBlindPatience)) {
    if (gone_for >= kBlindPatience && !std::exchange(has_warned_, true)) {
      actions.emplace_back(action::Say{
          action::Weight::notice,
          fmt::format(
              "warning: {} exited with status 0 without MPI_Finalize; the job ends if another rank waits in MPI",
              placement_.rank_label(unfinished_.value()))});
    }
    next_look_ = is_blind ? unfinished_since_ + kBlindPatience : now + std::min(gone_for, kLongestBetweenLooks);
    return std::nullopt;
  }
  return Verdict{exit_status::kDeserted,
                 fmt::format("{} exited with status 0 without MPI_Finalize, while other ranks {}",
                             placement_.rank_label(unfinished_.value()),
                             some_wait ? "wait for it in MPI" : "still run, and would wait for it for ever"),
                 {unfinished_.value()}};
}

}  // namespace hvdrun
