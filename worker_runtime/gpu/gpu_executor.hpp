// Carries out a round's batches that are on the GPU.
//
// The batches are spread over the group's streams, each of which first waits for the callers' events. An operation is
// done only when every rank has seen its stream get through the round, so that an error of NCCL's is that operation's
// error. What NCCL cannot do goes through host memory: some reductions, and everything if two ranks share a GPU. So
// does the second attempt at a batch that has overflowed.
#pragma once

#include <deque>
#include <functional>

#include "worker_runtime/cpu/executor.hpp"
#include "worker_runtime/gpu/gpu_queue.hpp"
#include "worker_runtime/gpu/rank_gpu.hpp"
#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {

class GpuExecutor : common::NonMovable {
 public:
  /// It touches no GPU before the first run() or measure().
  GpuExecutor(RankGpu& rank_gpu, const SharedTunables& tunables, HierarchicalCollectives& collectives,
              Interruption& interruption, GroupProgressWriter& progress_writer, Log log);
  ~GpuExecutor() { abort(); }

  /// Calls `done` for each batch. If it throws, the GPU no longer uses every buffer, and it cannot be used again.
  void run(std::span<const Agreed> agreed, std::span<const Batch> batches,
           const std::function<void(const Batch&)>& done);
  /// Sets the ranges of those tensors that are on the GPU, rounded down to powers of two. It fails as run() does.
  void measure(std::span<const BatchTensor> tensors, std::span<MagnitudeRange> ranges);

 private:
  struct EnqueuedBatch {
    const Batch* batch = nullptr;
    std::vector<GpuHandle> inputs;  ///< The callers' events that have not been seen to happen.
    GpuHandle end;
    protocol::Instant began = 0;
    bool can_overflow = false;
  };

  void abort_on_error(const std::function<void()>& work);
  void open();
  bool ranks_share_a_gpu();
  std::unique_ptr<GpuCommunicator> connect(const std::vector<int>& members, void* stream);
  void abort();

  EnqueuedBatch& begin_batch(std::span<const BatchTensor> tensors);
  void wait_for_inputs(std::span<const BatchTensor> tensors);
  void run_on_gpu(std::span<const Agreed> agreed, std::span<const Batch> batches, std::vector<const Batch*>& left,
                  const std::function<void(const Batch&)>& done);
  std::vector<std::uint64_t> confirm(std::span<const EnqueuedBatch> ended);
  void run_through_host(std::span<const Agreed> agreed, const Batch& batch);
  void record_completion(std::span<const Agreed> agreed, const EnqueuedBatch& enqueued);
  bool has_inputs(EnqueuedBatch& enqueued);
  void wait_until(const std::function<bool()>& condition);

  RankGpu& rank_gpu_;
  SharedTunables tunables_;
  HierarchicalCollectives& collectives_;
  Interruption& interruption_;
  GroupProgressWriter& progress_writer_;
  Log log_;
  Recorder* recorder_;
  Executor host_executor_;
  std::shared_ptr<Gpu> gpu_;
  std::deque<GpuQueue> queues_;  ///< None if ranks share a GPU.
  std::size_t next_queue_ = 0;
  std::deque<EnqueuedBatch> enqueued_;
  std::optional<GpuBlock> overflow_flags_;  ///< A byte for each batch of a round.
  std::vector<BatchTensor> tensors_;
};

}  // namespace hvd::detail
