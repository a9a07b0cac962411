#include "worker_runtime/engine/pending_operations.hpp"

#include <fmt/core.h>
#include <hvd/error.hpp>

#include "worker_runtime/engine/operation_records.hpp"

namespace hvd::detail {

PendingOperations::PendingOperations(GroupProgressWriter& progress_writer, int rank, std::vector<int> job_ranks)
    : progress_writer_(progress_writer),
      recorder_(progress_writer.rank_writer().recorder()),
      rank_(rank),
      job_ranks_(std::move(job_ranks)) {}

void PendingOperations::add(const OperationPtr& operation) {
  const Kind kind = operation->signature.kind;
  const auto refuse = [&](std::string_view why) { throw UsageError(fmt::format("{}: {}", describe(*operation), why)); };
  if (is_leaving_) refuse("this communicator is being closed");
  if (is_joining_ && kind != Kind::leave) refuse("this rank has called join(), which must finish first");
  if (!operation->name.empty()) {
    operation->holds_name = names_.insert(operation->name).second;
    if (!operation->holds_name)
      refuse("an operation with this name is still pending; call wait() on its handle first, or use another name");
  }
  has_used_gpu_ |= operation->signature.on_gpu;
  is_joining_ |= kind == Kind::join;
  is_leaving_ |= kind == Kind::leave;
  if (!is_point_to_point(kind)) {
    operation->pending_index = collectives_.size();
    collectives_.push_back(operation);
    queued_.push_back(operation);
  }
  operation->progress_entry = publish(*operation);
  if (recorder_ != nullptr) record_submission(*recorder_, *operation);
}

GroupProgressWriter::Entry PendingOperations::publish(const Operation& operation) {
  const Signature& signature = operation.signature;
  if (!is_point_to_point(signature.kind)) return progress_writer_.add(operation);
  const bool sends = signature.kind == Kind::send;
  const std::string key =
      fmt::format("{} {} {}", sends ? rank_ : signature.root, sends ? signature.root : rank_, signature.tag);
  const auto peer = signature.root == kAnyRank ? std::nullopt : std::optional(job_rank(signature.root));
  return progress_writer_.add_point_to_point(describe(operation), key, peer);
}

void PendingOperations::take_queued(std::vector<OperationPtr>& taken) {
  taken.clear();
  taken.swap(queued_);
}

void PendingOperations::mark_begun(Operation& operation) {
  operation.in_transfer = true;
  progress_writer_.mark_begun(operation.progress_entry);
  if (recorder_ != nullptr) operation.span.agreed = protocol::precise_instant();
}

void PendingOperations::mark_enqueued(Operation& operation) {
  operation.is_enqueued = true;
  ++enqueued_;
}

void PendingOperations::restart_enqueued_clocks() {
  for (const OperationPtr& operation : collectives_) {
    if (operation->is_enqueued) progress_writer_.restart_clock(operation->progress_entry);
  }
}

bool PendingOperations::host_waits_for_unagreed() const {
  return has_used_gpu_ && std::ranges::any_of(collectives_, [](const OperationPtr& operation) {
           return operation->signature.on_gpu && !operation->is_enqueued && operation->needed == Stage::done;
         });
}

Backlog PendingOperations::backlog() const {
  constexpr std::size_t kFullSpeedBytes = std::size_t{25} << 20;
  Backlog backlog;
  std::size_t bytes = 0;
  bool follows_a_transfer = false;
  for (const OperationPtr& operation : collectives_) {
    if (!operation->is_enqueued) {
      ++backlog.unagreed;
      bytes += operation->signature.bytes();
      backlog.can_grow &= operation->signature.on_gpu && operation->needed == Stage::submitted;
      continue;
    }
    // One that a stream waits for, as the last step's gradients, ends before that stream produces more.
    follows_a_transfer |= !operation->is_left_to_stream;
    if (operation->needed == Stage::done)
      backlog.awaited_gpu_round = std::min(operation->gpu_round, backlog.awaited_gpu_round.value_or(UINT64_MAX));
  }
  backlog.can_grow &= follows_a_transfer && bytes < kFullSpeedBytes;
  return backlog;
}

void PendingOperations::remove(const Operation& operation, bool failed) {
  enqueued_ -= operation.is_enqueued ? 1 : 0;
  progress_writer_.remove(operation.progress_entry);
  if (!operation.failed_by_close) progress_writer_.note_finished(operation);
  if (recorder_ != nullptr) record_end(*recorder_, operation, protocol::precise_instant(), failed);
  if (operation.signature.kind == Kind::join) {
    is_joining_ = false;
    progress_writer_.rank_writer().restart_step_clock();
  }
  if (is_point_to_point(operation.signature.kind)) return;
  collectives_.back()->pending_index = operation.pending_index;
  std::swap(collectives_[operation.pending_index], collectives_.back());
  collectives_.pop_back();
}

void PendingOperations::free_name(Operation& operation) {
  if (operation.holds_name) names_.erase(operation.name);
  operation.holds_name = false;
}

}  // namespace hvd::detail
