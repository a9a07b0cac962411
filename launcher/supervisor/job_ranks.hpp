#pragma once

#include <optional>
#include <vector>

#include "launcher/supervisor/generation.hpp"
#include "launcher/supervisor/job_context.hpp"
#include "launcher/supervisor/recovery/worker_table.hpp"

namespace hvdrun {

/// The job's ranks through all its generations. It launches each Generation, passes messages between it and the hosts,
/// and counts the commits. A Generation knows a host by its position in the placement; everything here takes the
/// job's index.
class JobRanks : NonMovable {
 public:
  explicit JobRanks(JobContext& job) : job_(job) {}

  void launch(const HostShares& shares);
  /// Takes the generation's steps that have become due.
  void advance();
  Seconds next_deadline() const { return generation_ ? generation_->next_deadline() : kNever; }
  /// Call it before any other function for the same event.
  void set_time();
  /// Once a keepalive interval.
  void review();
  /// A ShowStatus follows.
  void ask_status();
  /// A ShowStacks follows.
  void ask_stacks();
  /// Returns whether the host had ranks.
  bool host_lost(int host, const LinkFailure& failure, bool is_cause = false);

  /// These throw ProtocolError.
  void on(int host, const wire::AgentKeepalive& keepalive);
  void on(int host, const wire::LaunchConfirmed& entered);
  void on(int host, const wire::SessionOpened& opened);
  void on(int host, const wire::WorkerEnteredElasticRun& run);
  void on(int host, const wire::Retired& retired) { worker_table_.retired(host, retired.workers); }
  template <class Message>
  void on(int host, const Message& message) {
    if (const auto position = current_position(host)) generation().on(*position, message);
  }
  /// Returns the message with the worker's present rank; nothing for a worker that has none.
  std::optional<wire::RankEnded> rank_ended(int host, wire::RankEnded ended);

  /// The host's position in the placement. Nothing if its messages are not about the latest generation.
  std::optional<int> current_position(int host) const;
  int generations() const { return generations_; }
  /// The latest; there must be one.
  Generation& generation() { return generation_.value(); }
  WorkerTable& workers() { return worker_table_; }
  const WorkerTable& workers() const { return worker_table_; }
  /// The latest generation's hosts that have not been lost.
  std::vector<int> hosts() const;
  int host_of_rank(int rank) const {
    return worker_table_.shares()[generation_.value().placement().host_of(rank)].host;
  }
  /// How often all ranks will have been started anew, if the next generation is launched now.
  int next_restart_count() const { return restarts_ + (generations_ > 0 && !worker_table_.has_survivors() ? 1 : 0); }

  bool has_made_progress() const;
  void note_fault() { has_had_fault_ = true; }
  /// At the end of a job that has gone on after a fault, or has left its commits to the next job.
  void report_goodput(bool has_failed);
  /// The latest generation has come to the end of elastic::run.
  bool has_finished_run() const { return has_finished_run_; }

  /// The job's outcome if the other ranks finish without entering the next generation.
  const JobOutcome& unrecovered_failure() const { return unrecovered_failure_; }
  void set_unrecovered_failure(JobOutcome failure) { unrecovered_failure_ = std::move(failure); }

 private:
  /// Names the first of these hosts that cannot serve PMIx; empty if all can.
  std::string pmix_error_among(const HostShares& shares) const;
  void send_launches(const HostShares& shares, std::vector<std::vector<int>> workers_by_host,
                     const HostReports& reports);
  void note_commit(const wire::CommitMark& commit);
  void note_fence(const wire::FenceDone& done);

  JobContext& job_;
  WorkerTable worker_table_{job_};
  std::optional<Generation> generation_;
  int generations_ = 0;
  int restarts_ = 0;
  Seconds launched_at_{};
  /// The first commit is the program's initial state, and is no progress.
  std::uint64_t commits_ = job_.plan.checkpointed_commits.value_or(1);
  std::uint64_t commits_at_launch_ = commits_;
  wire::CommitMark newest_commit_;
  Seconds running_time_{};
  Seconds last_time_{};
  bool has_had_fault_ = false;
  bool has_used_libhvd_ = false;
  bool has_finished_run_ = false;
  bool is_status_asked_ = false;
  bool are_stacks_asked_ = false;
  JobOutcome unrecovered_failure_;
};

}  // namespace hvdrun
