#pragma once

#include "worker_runtime/engine/operation.hpp"

#include <boost/unordered/unordered_flat_set.hpp>
#include <string_view>

namespace hvd::detail {

/// What the pending collectives ask of the next round.
struct Backlog {
  std::size_t unagreed = 0;
  /// All of those are on the GPU, behind another transfer. Nobody waits for any, and together they are too small for
  /// NCCL's full speed.
  bool can_grow = true;
  std::optional<std::uint64_t> awaited_gpu_round;  ///< The oldest whose end the host needs to know.
};

/// A group's operations from submission to completion: the rules for what may be pending together, and their entries on
/// the progress page and in the timeline. The engine's mutex guards it.
class PendingOperations : common::NonMovable {
 public:
  /// `job_ranks` is by rank in the group.
  PendingOperations(GroupProgressWriter& progress_writer, int rank, std::vector<int> job_ranks);

  /// Throws UsageError if it cannot even be negotiated.
  void add(const OperationPtr& operation);
  /// Replaces `taken` with the collectives that have been added since the last call.
  void take_queued(std::vector<OperationPtr>& taken);
  void mark_begun(Operation& operation);
  void mark_enqueued(Operation& operation);
  /// When one has ended. Those behind it only begin to wait now, however far the host has run ahead.
  void restart_enqueued_clocks();
  void remove(const Operation& operation, bool failed);
  /// Apart from remove(), so that whether a name can be used again does not depend on timing, which differs between
  /// ranks.
  void free_name(Operation& operation);

  const std::vector<OperationPtr>& collectives() const { return collectives_; }
  bool has_queued() const { return !queued_.empty(); }
  /// Of those that are not in GPU streams.
  bool are_all_queued() const { return queued_.size() == collectives_.size() - enqueued_; }
  Backlog backlog() const;
  /// On the GPU.
  bool host_waits_for_unagreed() const;
  bool is_leaving() const { return is_leaving_; }
  int job_rank(int rank) const { return job_ranks_[rank]; }

 private:
  GroupProgressWriter::Entry publish(const Operation& operation);

  GroupProgressWriter& progress_writer_;
  Recorder* recorder_;
  int rank_;
  std::vector<int> job_ranks_;
  std::vector<OperationPtr> collectives_;  ///< In no order.
  std::vector<OperationPtr> queued_;
  std::size_t enqueued_ = 0;
  bool has_used_gpu_ = false;
  boost::unordered_flat_set<std::string_view> names_;
  bool is_joining_ = false;
  bool is_leaving_ = false;
};

}  // namespace hvd::detail
