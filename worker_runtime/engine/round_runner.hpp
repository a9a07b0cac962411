#pragma once

#include "worker_runtime/cpu/executor.hpp"
#include "worker_runtime/cpu/small_operations.hpp"
#include "worker_runtime/engine/tuning_run.hpp"
#include "worker_runtime/gpu/gpu_executor.hpp"

namespace hvd::detail {

struct Round {
  std::span<Agreed> agreed;        ///< Until end_round().
  std::vector<int> leaving_ranks;  ///< If there are any, this is the last round.
  bool had_submissions = false;    ///< On any rank, since the round before.
  bool needs_no_peer = false;      ///< Its one operation has come with its inputs, so execute() waits for nothing.
  GpuVote gpu;
  std::optional<double> cycle_ms;  ///< A new cycle time, from the autotuner.
};

/// Negotiates a group's rounds, and carries out what they agree. One thread at a time calls it, and all ranks make the
/// same calls. After an exception, it cannot be used.
class RoundRunner : common::NonMovable {
 public:
  using OnDone = std::function<void(const Agreed&)>;

  /// `tuning` is null, except on rank 0 of the world with --autotune.
  RoundRunner(HierarchicalCollectives& collectives, GpuExecutor& gpu_executor, const SharedTunables& tunables,
              std::unique_ptr<TuningRun> tuning, const std::string& host, Recorder* recorder, Log log);

  /// Before a negotiate() of this one alone, where nothing else waits to be agreed, and while its buffers cannot be
  /// taken back. If it is small, that round carries its input too.
  void attach(const Operation& operation) { attachment_ = small_operations_.attachment_of(operation); }
  /// Takes the operations over, and blocks until every rank has come to the round.
  Round negotiate(std::span<OperationPtr> submitted, GpuVote gpu);
  /// Calls `on_done` for each of this rank's operations, once all of its tensors are through. Those that it leaves in
  /// GPU streams come in a later call, and at the latest in that of the last round.
  void execute(Round& round, const OnDone& on_done);
  /// Lets go of the round's operations.
  void end_round() { negotiation_.agreed().clear(); }
  /// After the last round.
  void log_summary() const;

 private:
  void retune(bool has_announcement, Round& round);
  void choose_compression(std::span<Agreed> agreed);
  void carry_out(std::span<Agreed> agreed, const OnDone& on_done);
  void record_host_transfer(std::span<const Agreed> agreed, const Batch& batch);

  HierarchicalCollectives& collectives_;
  GpuExecutor& gpu_executor_;
  SharedTunables tunables_;
  std::unique_ptr<TuningRun> tuning_;
  Recorder* recorder_;
  Log log_;
  Negotiation negotiation_;
  Executor executor_;
  SmallOperations small_operations_;
  Attachment attachment_;
  Attachments attached_;  ///< Of the round's one operation, if it has come with its inputs.
  TunedSettings announcement_;
  protocol::Instant last_completion_ = 0;  ///< Only with a recorder.
  std::size_t rounds_ = 0;
  std::size_t coordinator_rounds_ = 0;
};

}  // namespace hvd::detail
