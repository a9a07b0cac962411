#include "launcher/supervisor/recovery/failures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/outcomes.hpp"
#include "launcher/supervisor/stalls/failed_collectives.hpp"

namespace hvdrun {
namespace {

/// A rank that has run on for longer after losing a peer has handled that loss.
constexpr double kRecentLossSeconds = 60;

/// What Gloo, NCCL, MPI, PyTorch and Horovod print when a peer has gone. A database or a logger can lose a connection
/// too, so general words count only on a line that names one of those.
bool mentions_lost_peer(const std::string& last_errors) {
  const std::string text = lower_case(last_errors);
  const auto lines = split(text, '\n');
  return std::ranges::any_of(lines, [](std::string_view line) {
    return contains_any(line, {"connection closed by peer", "remote process exited", "ncclremoteerror",
                               "horovod has been shut down"}) ||
           (contains_any(line, {"connection reset", "connection closed", "connection refused", "broken pipe",
                                "socket closed", "communication error", "connection was likely closed"}) &&
            contains_any(line,
                         {"gloo", "nccl", "c10d", "torch.distributed", "tcpstore", "btl", "mpi_", "mpid", "horovod"}));
  });
}

}  // namespace

void Failures::rank_ended(const wire::RankEnded& ended, Seconds at) {
  const bool lost_peer = ended.peer_loss && ended.peer_loss->seconds < kRecentLossSeconds;
  if (lost_peer) losses_.emplace(ended.rank, *ended.peer_loss);
  if (ended.stopped) return;
  if (!ended.failed()) {
    exited_zero_[ended.rank] = true;
    has_any_exited_zero_ = true;
    return;
  }
  const bool is_sudden = ended.signal == SIGKILL || ended.memory != wire::OomReport::unknown;
  const bool follows_on =
      !is_sudden && (lost_peer || has_failed_in_collective(ended) || mentions_lost_peer(ended.last_errors));
  add(rank_failed(placement_, ended), is_sudden ? at - kHeadStart : at,
      is_sudden    ? Kind::killed
      : follows_on ? Kind::follow_on
                   : Kind::own);
}

void Failures::rank_aborted(const wire::RankAborted& aborted, Seconds at) {
  add(hvdrun::rank_aborted(placement_, aborted), at,
      mentions_lost_peer(aborted.last_errors) ? Kind::follow_on : Kind::own);
}

void Failures::rank_departed(int rank) {
  if (!first_departed_) first_departed_ = rank;
}

void Failures::add(JobOutcome outcome, Seconds at, Kind kind) {
  const bool follows_on = kind == Kind::follow_on;
  incidents_.push_back({std::move(outcome), at, kind});
  if (std::pair(follows_on, at) < std::pair(first().follows_on(), first().at)) first_ = incidents_.size() - 1;
}

void Failures::rank_gave_up(int rank, Seconds at) {
  given_up_.insert(rank);
  losses_.emplace(rank, protocol::PeerLoss{"a collective"});
  add({exit_status::kLaunchFailure, placement_.rank_label(rank) + " has lost touch with its peers", {rank}}, at,
      Kind::follow_on);
}

std::size_t Failures::count(Kind kind) const {
  return std::ranges::count_if(incidents_, [kind](const Incident& one) { return one.kind == kind; });
}

const Failures::Incident& Failures::first() const { return incidents_.at(first_); }

Seconds Failures::settled_at() const {
  if (!any()) return kNever;
  if (!first().follows_on()) return -kNever;
  const auto origin = origin_of_loss(first().outcome.culprits.front());
  return origin && exited_zero_[*origin] ? -kNever : first().at + kTimeout;
}

std::optional<int> Failures::origin_of_loss(int rank) const {
  std::optional<int> origin;
  // Bounded, since two ranks can each have lost the other.
  for (std::size_t hops = 0; hops <= losses_.size(); ++hops) {
    const auto loss = losses_.find(origin.value_or(rank));
    if (loss == losses_.end()) return origin;
    origin = loss->second.rank ? loss->second.rank : first_departed_;
    if (!origin || !placement_.has_rank(*origin)) break;
  }
  return std::nullopt;
}

std::string Failures::describe_early_exit(int leaver, int waiter) const {
  return fmt::format("{} {} while rank {} waited for it in {}", placement_.rank_label(leaver),
                     exited_zero_[leaver] ? "exited with status 0" : "left its session", waiter,
                     printable(losses_.at(waiter).operation));
}

JobOutcome Failures::outcome(const std::vector<int>& frozen) const {
  JobOutcome outcome = first().outcome;
  if (!first().follows_on()) return outcome;
  const int waiter = outcome.culprits.front();
  if (cause_) {
    outcome.report += "\n" + cause_->report;
    outcome.culprits = cause_->culprits;
  } else if (const auto origin = origin_of_loss(waiter)) {
    outcome.report += "\n" + describe_early_exit(*origin, waiter);
    outcome.culprits = {*origin};
  } else if (!frozen.empty()) {
    outcome.report += fmt::format("\n{} had been stopped by a signal or a debugger, and rank {} gave up waiting",
                                  placement_.ranks_label(frozen), waiter);
    outcome.culprits = frozen;
  }
  return outcome;
}

std::vector<int> Failures::failed_ranks() const {
  std::vector<int> failed;
  for (const Incident& incident : incidents_) {
    failed.insert(failed.end(), incident.outcome.culprits.begin(), incident.outcome.culprits.end());
  }
  std::ranges::sort(failed);
  failed.erase(std::unique(failed.begin(), failed.end()), failed.end());
  return failed;
}

std::vector<int> Failures::own_failures() const {
  std::vector<int> failed;
  for (const Incident& incident : incidents_) {
    if (incident.kind == Kind::own || incident.kind == Kind::killed)
      failed.push_back(incident.outcome.culprits.front());
  }
  return failed;
}

std::optional<std::string> Failures::survived_loss() const {
  for (const auto& entry : losses_) {
    if (const auto origin = origin_of_loss(entry.first)) return describe_early_exit(*origin, entry.first);
  }
  return std::nullopt;
}

}  // namespace hvdrun
