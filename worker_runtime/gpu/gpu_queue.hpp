#pragma once

#include <vector>

#include "worker_runtime/backends/gpu.hpp"
#include "worker_runtime/cpu/hierarchical_collectives.hpp"
#include "worker_runtime/engine/batch_tensors.hpp"
#include "worker_runtime/gpu/gpu_collectives.hpp"

namespace hvd::detail {

/// One stream of a group. Puts a batch's packing, its NCCL calls and its unpacking into it, and waits for none of them.
class GpuQueue : common::NonMovable {
 public:
  /// Queues that share a `last_transfer` take turns in NCCL, as its communicators must unless it orders them itself.
  GpuQueue(std::shared_ptr<Gpu> gpu, HierarchicalCollectives& host_collectives, const Log& log, std::string name,
           GpuHandle* last_transfer);

  void* stream() const { return stream_.get(); }
  GpuCollectives& collectives() { return collectives_; }

  void enqueue(std::span<const BatchTensor> tensors);
  /// Gives back what only an unusually large tensor needed.
  void trim();

 private:
  void broadcast(const BatchTensor& tensor);
  void allreduce();
  void allgather();
  void reducescatter();
  void alltoall();

  Bytes scratch(std::size_t bytes);
  /// Notes a transfer for flush(), unless it would change nothing.
  void plan(const Transfer& transfer);
  void plan_copy(Bytes to, ConstBytes from, DType type);
  void plan_input(const BatchTensor& tensor, Bytes place, ConstBytes input);
  void plan_result(const BatchTensor& tensor, Bytes result, ConstBytes reduced);
  double headroom(const BatchTensor& tensor) const;
  void flush();
  /// After what has been planned.
  void transfer(const std::function<void()>& nccl_calls);
  void trace(std::size_t bytes, bool copied, std::string_view algorithm = "") const;

  std::shared_ptr<Gpu> gpu_;
  HierarchicalCollectives& host_collectives_;
  const Topology& topology_;
  const Log& log_;
  std::string name_;
  GpuHandle* last_transfer_;
  GpuHandle stream_;
  std::unique_ptr<GpuBlock> scratch_;
  GpuCollectives collectives_;
  std::span<const BatchTensor> tensors_;
  std::vector<Transfer> transfers_;
};

}  // namespace hvd::detail
