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

  /// What the other ranks need of its input. It lasts until the next call, or until the operation is done. If it is
  /// not small, then nothing, or of an alltoall only its splits.
  Attachment attachment_of(const Operation& operation);
  /// Takes every rank's attachment_of(), and gives an alltoall its splits. Returns false if some hold only splits. It
  /// touches none of the caller's buffers, which can still be taken back.
  bool take_inputs(Operation& operation, const Attachments& inputs);
  /// After take_inputs().
  void finish(const Agreed& agreed, const Attachments& inputs);

  /// Whether run() must carry it out where nothing was attached: the order of a sum must not depend on timing.
  bool is_small_reduction(const Signature& signature) const;
  void run(const Agreed& agreed);

 private:
  int rank() const { return collectives_.topology().rank; }
  Attachment pack_reduction(const Signature& signature, const Operation* operation);
  Attachment pack_rows(const Operation& operation);
  void move_own_row_out_of(ConstBytes result);
  void collect_rows(Operation& operation);
  void list_own_parts(const Signature& signature, const Attachments& inputs);
  void reduce_rows(const Signature& signature, Bytes result);

  HierarchicalCollectives& collectives_;
  std::optional<std::size_t> limit_;
  Log log_;
  Recorder* recorder_;
  std::string label_;
  std::vector<std::byte> attachment_;
  std::vector<std::byte> scratch_;
  ConstBytes kept_;  ///< The part of `attachment_` that is for this rank alone, and is not sent.
  Attachments gathered_;
  std::vector<ConstBytes> rows_;
};

}  // namespace hvd::detail
