#include "worker_runtime/gpu/enqueued_rounds.hpp"

#include "worker_runtime/engine/operation_records.hpp"

namespace hvd::detail {

bool have_happened(const Gpu& gpu, std::vector<GpuHandle>& events) {
  while (!events.empty() && gpu.is_complete(events.back())) events.pop_back();
  return events.empty();
}

void EnqueuedRounds::add(EnqueuedBatch enqueued) {
  EnqueuedRound& round = rounds_.back();
  for (const Part& part : enqueued.batch) {
    Operation* operation = operation_of(round.agreed[part.operation]);
    if (operation == nullptr) continue;
    operation->gpu_round = last_number();
    if (operation->gpu_ends.empty() || operation->gpu_ends.back() != enqueued.end)
      operation->gpu_ends.push_back(enqueued.end);
  }
  round.batches.push_back(std::move(enqueued));
}

std::size_t EnqueuedRounds::count_ended(const Gpu& gpu) {
  std::size_t count = 0;
  for (EnqueuedRound& round : rounds_) {
    while (round.ended < round.batches.size() && gpu.is_complete(round.batches[round.ended].end)) ++round.ended;
    if (round.ended < round.batches.size()) break;
    ++count;
  }
  return count;
}

protocol::GpuWait EnqueuedRounds::cause_of_wait(const Gpu& gpu) {
  const std::size_t ended = count_ended(gpu);
  if (ended == rounds_.size()) return protocol::GpuWait::none;
  EnqueuedBatch& oldest = rounds_[ended].batches[rounds_[ended].ended];
  return have_happened(gpu, oldest.inputs) ? protocol::GpuWait::nccl : protocol::GpuWait::own_stream;
}

void EnqueuedRounds::confirm(Gpu& gpu, std::size_t count, const OnBatch& done) {
  for (; count > 0; --count, ++confirmed_, rounds_.pop_front()) {
    const EnqueuedRound& round = rounds_.front();
    if (recorder_ != nullptr) record(gpu, round);
    for (const EnqueuedBatch& enqueued : round.batches) done(round.agreed, enqueued.batch);
  }
}

/// By the GPU's own clock, since the host looks only now and then.
void EnqueuedRounds::record(Gpu& gpu, const EnqueuedRound& round) {
  std::vector<GpuHandle> events;
  for (const EnqueuedBatch& enqueued : round.batches) events.insert(events.end(), {enqueued.begin, enqueued.end});
  const std::vector<std::chrono::nanoseconds> ages = gpu.ages_of(events);
  const protocol::Instant now = protocol::precise_instant();
  std::vector<BatchTensor> tensors;
  for (std::size_t i = 0; i < round.batches.size(); ++i) {
    const protocol::Instant began = now - ages[2 * i].count();
    const protocol::Instant ended = now - ages[2 * i + 1].count();
    list_tensors(round.agreed, round.batches[i].batch, tensors);
    std::size_t bytes = 0;
    for (const BatchTensor& tensor : tensors) {
      bytes += transferred_bytes(tensor.decision, tensor.input, tensor.wire_bytes());
      if (tensor.operation != nullptr) tensor.operation->gpu_ended_at = std::max(tensor.operation->gpu_ended_at, ended);
    }
    const std::string label = transfer_label(recorder_, "NCCL", tensors.front().signature());
    if (!label.empty()) recorder_->add_activity(label, began, ended, bytes);
    record_transfer(*recorder_, round.agreed, round.batches[i].batch, ended - began);
  }
}

}  // namespace hvd::detail
