// Carries out a round's batches that are on the GPU.
//
// The batches are spread over the group's streams, each of which first waits for the callers' events. The host waits
// for none of that, so any number of rounds can be in flight; see enqueued_rounds.hpp for their end. What NCCL cannot
// do goes through host memory, and is done at once: some reductions, and everything if two ranks share a GPU.
#pragma once

#include <deque>
#include <functional>

#include "worker_runtime/cpu/executor.hpp"
#include "worker_runtime/gpu/enqueued_rounds.hpp"
#include "worker_runtime/gpu/gpu_queue.hpp"
#include "worker_runtime/gpu/rank_gpu.hpp"
#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {

/// One thread at a time calls it. After an exception, only has_ended_well() and abort() can be called.
class GpuExecutor : common::NonMovable {
 public:
  using OnBatch = EnqueuedRounds::OnBatch;

  /// It touches no GPU before the first run() or measure().
  GpuExecutor(RankGpu& rank_gpu, const SharedTunables& tunables, HierarchicalCollectives& collectives,
              Interruption& interruption, GroupProgressWriter& progress_writer, Log log);
  ~GpuExecutor() { abort(); }

  /// Calls `done` for each batch that has gone through host memory. The others are left in the streams.
  void run(std::span<const Agreed> agreed, std::span<const Batch> batches, const OnBatch& done);
  /// Sets the ranges of those tensors that are on the GPU, rounded down to powers of two.
  void measure(std::span<const BatchTensor> tensors, std::span<MagnitudeRange> ranges);
  /// Whether run() would only put it into a stream, and wait for neither the GPU nor a peer.
  bool only_enqueues(const Signature& signature) const;

  bool has_unconfirmed() const { return !rounds_.empty(); }
  /// Whether this rank's streams are still at them. An error counts as no, and the next round finds it.
  bool is_busy() noexcept;
  /// The unconfirmed rounds that this rank's streams have got through. It also publishes what holds up the next.
  std::size_t count_ended();
  /// Until this rank's streams have got through that round, or `gives_up`.
  void wait_for_round(std::uint64_t number, const std::function<bool()>& gives_up);
  /// Once every rank has counted so many.
  void confirm(std::size_t count, const OnBatch& done);
  /// On all ranks at once, after their last round.
  void confirm_all(const OnBatch& done);

  /// Whether this rank's streams get through all rounds within the time, without an error.
  bool has_ended_well(std::chrono::milliseconds time) noexcept;
  bool must_survive_failures() const { return rank_gpu_.must_survive_failures(); }
  /// Afterwards the GPU uses no operation's buffers. Streams that wait for a round go on, whatever its result.
  void abort();

 private:
  void open();
  bool ranks_share_a_gpu();
  std::unique_ptr<GpuCommunicator> connect(const std::vector<int>& members, void* stream);

  void enqueue(const Batch& batch);
  void wait_for_inputs(std::span<const BatchTensor> tensors);
  void run_through_host(std::span<const Agreed> agreed, const Batch& batch);
  void check_communicators();
  void wait_until(const std::function<bool()>& condition, protocol::GpuWait cause);

  RankGpu& rank_gpu_;
  SharedTunables tunables_;
  HierarchicalCollectives& collectives_;
  Interruption& interruption_;
  GroupProgressWriter& progress_writer_;
  Log log_;
  Recorder* recorder_;
  Executor host_executor_;
  std::shared_ptr<Gpu> gpu_;
  GpuHandle last_transfer_;
  std::deque<GpuQueue> queues_;  ///< None if ranks share a GPU.
  std::size_t next_queue_ = 0;
  EnqueuedRounds rounds_{recorder_};
  std::vector<BatchTensor> tensors_;
};

}  // namespace hvd::detail
