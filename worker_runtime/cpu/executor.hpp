#pragma once

#include <cstdlib>
#include <span>
#include <vector>

#include "worker_runtime/cpu/hierarchical_collectives.hpp"
#include "worker_runtime/engine/batch_tensors.hpp"

namespace hvd::detail {

/// Carries out agreed operations: packs, scales and compresses their tensors, for HierarchicalCollectives.
class Executor {
 public:
  Executor(HierarchicalCollectives& collectives, Log log, Recorder* recorder)
      : collectives_(collectives), log_(log), recorder_(recorder) {}

  FusionLimits fusion_limits(std::size_t threshold) const;
  void run(std::span<const Agreed> agreed, const Batch& batch);
  void run(std::span<const BatchTensor> tensors);

 private:
  using Tensor = BatchTensor;

  /// Memory that is kept between batches, and not cleared.
  class Scratch {
   public:
    Bytes take(std::size_t bytes);
    /// Gives back what only an unusually large tensor needed.
    void trim();

   private:
    common::CHandle<std::byte, std::free> memory_;
    std::size_t capacity_ = 0;
  };

  /// Returns the tensors that have overflowed, whose results are still to be computed in a wider format.
  std::vector<Tensor> allreduce();
  void allreduce_unfused(const Tensor& tensor);
  std::string_view allreduce_algorithm(std::size_t bytes) const;
  void broadcast(const Tensor& tensor);
  void reducescatter();
  void allgather();
  void alltoall(const Tensor& tensor);
  void pack_for_allreduce(Bytes packed) const;
  void pack_for_reducescatter(Bytes packed) const;
  void reduce(Bytes data);
  void finish_reduction(const Tensor& tensor, Bytes result, Bytes reduced) const;
  void trace(std::size_t bytes, bool copied, std::string_view algorithm) const {
    trace_batch(log_, tensors_, bytes, copied, algorithm);
  }

  Activity transferring(std::size_t bytes) const { return {recorder_, transfer_label_, bytes}; }
  Activity copying_in(std::size_t bytes) const { return {recorder_, "MEMCPY_IN_FUSION_BUFFER", bytes}; }
  Activity copying_out(std::size_t bytes) const { return {recorder_, "MEMCPY_OUT_FUSION_BUFFER", bytes}; }

  int rank() const { return collectives_.topology().rank; }
  int size() const { return collectives_.topology().size; }

  HierarchicalCollectives& collectives_;
  Log log_;
  Recorder* recorder_;
  std::string transfer_label_;
  std::vector<Tensor> listed_;
  std::span<const Tensor> tensors_;  ///< Of the current batch.
  Scratch packed_;
  Scratch incoming_;
};

}  // namespace hvd::detail
