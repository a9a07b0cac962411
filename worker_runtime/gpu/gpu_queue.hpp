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
  GpuQueue(std::shared_ptr<Gpu> gpu, HierarchicalCollectives& host_collectives, const Log& log, std::string name);

  void* stream() const { return stream_.get(); }
  GpuCollectives& collectives() { return collectives_; }

  /// A batch that has a wider wire needs `overflow_flag`, a byte on the GPU. That ends up set if a reduced value is not
  /// finite, and the batch's buffers are then left as they were.
  void enqueue(std::span<const BatchTensor> tensors, std::byte* overflow_flag);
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
  void plan_check(const BatchTensor& tensor, ConstBytes reduced);
  void plan_result(const BatchTensor& tensor, Bytes result, ConstBytes reduced);
  void flush();
  void trace(std::size_t bytes, bool copied, std::string_view algorithm = "") const;

  std::shared_ptr<Gpu> gpu_;
  HierarchicalCollectives& host_collectives_;
  const Topology& topology_;
  const Log& log_;
  std::string name_;
  GpuHandle stream_;
  std::unique_ptr<GpuBlock> scratch_;
  GpuCollectives collectives_;
  std::span<const BatchTensor> tensors_;
  std::byte* overflow_flag_ = nullptr;
  std::vector<Transfer> transfers_;
};

}  // namespace hvd::detail
