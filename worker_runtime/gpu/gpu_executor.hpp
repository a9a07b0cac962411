// Carries out a round's batches that are on the GPU.
//
// The batches are dealt out to the group's streams, each of which first waits for the callers' events. An operation is
// done only when every rank has seen its stream get through the round, so that an error of NCCL's is that operation's
// error. What NCCL cannot do goes through host memory: some reductions, and everything if two ranks share a GPU. So
// does the second attempt at a batch that has overflowed.
#pragma once

#include <deque>
#include <functional>

#include "worker_runtime/backends/key_value_store.hpp"
#include "worker_runtime/cpu/executor.hpp"
#include "worker_runtime/gpu/gpu_queue.hpp"
#include "worker_runtime/gpu/rank_gpu.hpp"

namespace hvd::detail {

class GpuExecutor : common::NonMovable {
 public:
  struct Setting {
    RankGpu& gpu;
    KeyValueStore* store;  ///< Null under a foreign launcher.
    int group;
    SharedTunables tunables;
  };

  /// It touches no GPU before the first run().
  GpuExecutor(Setting setting, HierarchicalCollectives& collectives, Interruption& interruption,
              GroupProgressWriter& progress_writer, Log log);
  ~GpuExecutor() { abort(); }

  /// Calls `done` for each batch. If it throws, the GPU has let go of every buffer, and it cannot be used again.
  void run(std::span<const Agreed> agreed, std::span<const Batch> batches,
           const std::function<void(const Batch&)>& done);

 private:
  struct Flight {
    const Batch* batch = nullptr;
    std::vector<GpuHandle> inputs;  ///< The callers' events that have not been seen to happen.
    GpuHandle end;
    protocol::Instant began = 0;
    bool can_overflow = false;
  };

  void open();
  bool do_ranks_share_a_gpu();
  std::unique_ptr<GpuRanks> connect(const std::string& key, const std::vector<int>& members, void* stream);
  void abort();

  Flight& begin_flight(const Batch& batch);
  void run_through_nccl(std::span<const Agreed> agreed, std::span<const Batch> batches, std::vector<const Batch*>& left,
                        const std::function<void(const Batch&)>& done);
  std::vector<std::uint64_t> confirm(std::span<const Flight> ended);
  void run_through_host(std::span<const Agreed> agreed, const Batch& batch);
  void record_landing(std::span<const Agreed> agreed, const Flight& flight);
  bool has_inputs(Flight& flight);
  void wait_until(const std::function<bool()>& condition);

  Setting setting_;
  HierarchicalCollectives& collectives_;
  Interruption& interruption_;
  GroupProgressWriter& progress_writer_;
  Log log_;
  Recorder* recorder_;
  Executor host_executor_;
  std::shared_ptr<Gpu> gpu_;
  std::deque<GpuQueue> queues_;  ///< None if ranks share a GPU.
  std::size_t next_queue_ = 0;
  std::deque<Flight> flights_;
  std::optional<GpuBlock> overflow_flags_;  ///< A byte for each flight of a round.
  std::vector<BatchTensor> tensors_;
};

}  // namespace hvd::detail
