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
  Executor(HierarchicalCollectives& collectives, const Log& log, Recorder* recorder)
      : collectives_(collectives), log_(log), recorder_(recorder) {}

  FusionLimits fusion_limits(std::size_t threshold) const;
  void release_memory() {
    packed_ = {};
    incoming_ = {};
  }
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

  /// These two return the tensors whose results are still to be computed, each on a wider wire.
  std::vector<Tensor> allreduce();
  std::vector<Tensor> reducescatter();
  void allgather();
  void alltoall(const Tensor& tensor);
  void pack_for_allreduce(Bytes packed) const;
  void pack_for_reducescatter(Bytes packed) const;
  void reduce(Bytes data);
  void average_alone(const Tensor& tensor);
  void finish_reduction(const Tensor& tensor, Bytes result, Bytes reduced) const;
  bool has_compression_overflowed(Bytes reduced);
  void trace(std::size_t bytes, bool copied, std::string_view form) const {
    trace_batch(log_, tensors_, bytes, copied, form);
  }

  Activity transferring(std::size_t bytes) const { return {recorder_, transfer_label_, bytes}; }
  Activity copying_in(std::size_t bytes) const { return {recorder_, "MEMCPY_IN_FUSION_BUFFER", bytes}; }
  Activity copying_out(std::size_t bytes) const { return {recorder_, "MEMCPY_OUT_FUSION_BUFFER", bytes}; }

  int rank() const { return collectives_.topology().rank; }
  int size() const { return collectives_.topology().size; }

  HierarchicalCollectives& collectives_;
  const Log& log_;
  Recorder* recorder_;
  std::string transfer_label_;
  std::vector<Tensor> listed_;
  std::span<const Tensor> tensors_;  ///< Of the current batch.
  Scratch packed_;
  Scratch incoming_;
};

}  // namespace hvd::detail
