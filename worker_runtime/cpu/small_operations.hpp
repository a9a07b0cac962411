// Carries out an operation that is so small that every rank can get all ranks' inputs, as attachments. Those travel
// with the negotiation's ready bits if each rank has just submitted this one alone, so a blocking call takes one
// exchange.
#pragma once

#include "worker_runtime/cpu/hierarchical_collectives.hpp"
#include "worker_runtime/engine/batch_tensors.hpp"

namespace hvd::detail {

class SmallOperations : common::NonMovable {
 public:
  SmallOperations(HierarchicalCollectives& collectives, Log log, Recorder* recorder)
      : collectives_(collectives), limit_(collectives.attachment_limit()), log_(log), recorder_(recorder) {}

  /// A copy of its input, which lasts until the next call. Nothing if it is not small.
  Attachment attachment_of(const Operation& operation);
  /// From every rank's attachment_of().
  void finish(const Agreed& agreed, const Attachments& inputs);

  /// Whether run() must carry it out where nothing was attached: the order of a sum must not depend on timing.
  bool is_small_reduction(const Signature& signature) const;
  void run(const Agreed& agreed);

 private:
  Bytes room_for(std::size_t bytes);
  Attachment pack_reduction(const Signature& signature, const Operation* operation);
  void reduce(const Signature& signature, Bytes result, const Attachments& inputs, Partition values);
  void exchange_rows(Operation& operation, const Attachments& inputs);

  HierarchicalCollectives& collectives_;
  std::optional<std::size_t> limit_;
  Log log_;
  Recorder* recorder_;
  std::vector<std::uint64_t> scratch_;
  Attachments gathered_;
  std::vector<ConstBytes> rows_;
};

}  // namespace hvd::detail
