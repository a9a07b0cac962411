#include "worker_runtime/cpu/executor.hpp"

#include <algorithm>
#include <numeric>

#include "worker_runtime/backends/shared_memory/shared_memory_stage.hpp"
#include "worker_runtime/cpu/adasum.hpp"
#include "worker_runtime/cpu/float_average.hpp"
#include "worker_runtime/engine/operation_records.hpp"
#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {
namespace {

/// An infinity or a NaN among the inputs looks the same, and costs the same second attempt.
bool has_overflowed(const BatchTensor& tensor, ConstBytes reduced) {
  return tensor.wider() && !are_all_finite(reduced, tensor.wire.type);
}

}  // namespace

Bytes Executor::Scratch::take(std::size_t bytes) {
  if (bytes > capacity_) {
    capacity_ = 0;
    memory_.reset();
    memory_.reset(static_cast<std::byte*>(std::malloc(bytes)));
    if (!memory_) throw std::bad_alloc();
    capacity_ = bytes;
  }
  return {memory_.get(), bytes};
}

void Executor::Scratch::trim() {
  if (capacity_ > kMaxScratchKept) *this = {};
}

FusionLimits Executor::fusion_limits(std::size_t threshold) const {
  // About where two copies cost as much as one more message.
  return {threshold, collectives_.is_all_shared_memory() ? std::size_t{16} << 10 : std::size_t{512} << 10};
}

void Executor::run(std::span<const Agreed> agreed, const Batch& batch) {
  const Agreed& first = agreed[batch.front().operation];
  auto* operation = operation_of(first);
  const Signature& signature = first.decision->signature;
  if (!first.decision->error.empty()) return;
  if (signature.kind == Kind::join) operation->result_rank = first.decision->last_to_join;
  if (signature.kind == Kind::add_set) operation->action();
  if (signature.tensors.empty()) return;

  list_tensors(agreed, batch, listed_);
  run(listed_);
}

void Executor::run(std::span<const BatchTensor> tensors) {
  tensors_ = tensors;
  const Tensor& first = tensors.front();
  const Kind kind = first.kind();
  if (recorder_ != nullptr)
    transfer_label_ = transfer_label(recorder_, collectives_.medium(kind == Kind::allgather), first.signature());
  std::vector<Tensor> overflowed;
  if (kind == Kind::allreduce && is_plain_tensor(tensors)) {
    allreduce_unfused(first);
  } else if (kind == Kind::allreduce) {
    overflowed = allreduce();
  }
  if (kind == Kind::allgather) allgather();
  if (kind == Kind::reducescatter) reducescatter();
  if (kind == Kind::alltoall) alltoall(first);
  if (kind == Kind::broadcast) broadcast(first);
  for (Tensor& tensor : overflowed) {
    tensor.wire = tensor.wider().value_or(tensor.wire);
    run({&tensor, 1});
  }
  packed_.trim();
  incoming_.trim();
}

void Executor::broadcast(const Tensor& tensor) {
  const Bytes data = tensor.output.value();
  trace(data.size(), false, "");
  const Activity activity = transferring(data.size());
  if (rank() == tensor.signature().root) copy_bytes(data, tensor.input);
  collectives_.broadcast(data, tensor.signature().root);
}

void Executor::allreduce_unfused(const Tensor& tensor) {
  const Bytes data = tensor.output ? *tensor.output : packed_.take(tensor.wire_bytes());
  const DType type = tensor.shape.type;
  trace(data.size(), !tensor.output, allreduce_algorithm(data.size()));
  if (tensor.operation == nullptr) {
    fill_with_identity(data, type, tensor.signature().op);
  } else {
    copy_bytes(data, tensor.input);
  }
  if (tensor.wider()) {
    const Activity activity = transferring(data.size());
    return average_in_place(collectives_, data, type, tensor.signature());
  }
  if (tensor.operation != nullptr) scale(data, type, tensor.prescale);
  reduce(data);
  scale(data, type, tensor.postscale);
}

/// All ranks get the same bits, so all find the same tensors to have overflowed.
std::vector<BatchTensor> Executor::allreduce() {
  std::size_t total = 0;
  for (const Tensor& tensor : tensors_) total += tensor.wire_bytes();
  trace(total, true, allreduce_algorithm(total));
  const Bytes packed = packed_.take(total);
  pack_for_allreduce(packed);
  reduce(packed);

  const Activity activity = copying_out(total);
  std::vector<Tensor> overflowed;
  Bytes rest = packed;
  for (const Tensor& tensor : tensors_) {
    const Bytes place = take_front(rest, tensor.wire_bytes());
    if (has_overflowed(tensor, place)) {
      overflowed.push_back(tensor);
    } else if (tensor.output) {
      finish_reduction(tensor, *tensor.output, place);
    }
  }
  return overflowed;
}

std::string_view Executor::allreduce_algorithm(std::size_t bytes) const {
  return tensors_.front().signature().op == Op::adasum ? "adasum" : collectives_.allreduce_algorithm(bytes);
}

void Executor::pack_for_allreduce(Bytes packed) const {
  const Activity activity = copying_in(packed.size());
  for (const Tensor& tensor : tensors_) {
    const Bytes place = take_front(packed, tensor.wire_bytes());
    if (tensor.operation == nullptr) {
      fill_with_identity(place, tensor.wire.type, tensor.signature().op);
    } else {
      pack(place, tensor.wire, tensor.input, tensor.shape.type, tensor.prescale);
    }
  }
}

void Executor::reduce(Bytes data) {
  const Activity activity = transferring(data.size());
  const Tensor& first = tensors_.front();
  if (first.signature().op != Op::adasum) return collectives_.allreduce(data, first.reduction());
  std::vector<std::size_t> counts;
  for (const Tensor& tensor : tensors_) counts.push_back(tensor.count);
  adasum(collectives_, rank(), size(), data, first.wire.type, counts);
}

void Executor::finish_reduction(const Tensor& tensor, Bytes result, Bytes reduced) const {
  unpack(result, tensor.shape.type, reduced, tensor.wire, tensor.postscale, tensor.divisor(size()));
}

/// Fused, each rank's block is its parts of all tensors.
void Executor::allgather() {
  auto [blocks, results] = AllgatherPlan(tensors_, size());
  const bool fused = tensors_.size() > 1;
  const Bytes all = fused ? packed_.take(std::reduce(blocks.begin(), blocks.end())) : results.front();
  trace(all.size(), fused, collectives_.allgather_algorithm());
  if (SharedMemoryStage* stage = fused ? nullptr : collectives_.only_gathering_stage()) {
    const Activity activity = transferring(all.size());
    return stage->allgather(tensors_.front().input, all, blocks);
  }
  Bytes rest = all.subspan(std::reduce(blocks.begin(), blocks.begin() + rank()));
  {
    const Activity activity = copying_in(blocks[rank()]);
    for (const Tensor& tensor : tensors_) copy_bytes(take_front(rest, tensor.input.size()), tensor.input);
  }
  {
    const Activity activity = transferring(all.size());
    collectives_.allgather(all, blocks);
  }
  if (!fused) return;
  const Activity activity = copying_out(all.size());
  rest = all;
  for (int peer = 0; peer < size(); ++peer) {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const std::size_t bytes = tensors_[i].bytes_from(peer);
      copy_bytes(take_front(results[i], bytes), take_front(rest, bytes));
    }
  }
}

/// Each rank is sent its part of every rank's input, and reduces those itself.
void Executor::reducescatter() {
  const Tensor& first = tensors_.front();
  const std::vector<std::size_t> sent = reducescatter_blocks(tensors_, size());
  const bool without_copy = is_sent_without_copy(tensors_);
  const Bytes input = without_copy ? first.input : packed_.take(std::reduce(sent.begin(), sent.end()));
  trace(input.size(), !without_copy, "");
  if (!without_copy) pack_for_reducescatter(input);

  const Activity activity = transferring(input.size());
  const std::size_t own = sent[rank()];
  const Bytes parts = incoming_.take(own * size());
  collectives_.alltoall(input, sent, parts, std::vector(size(), own));
  // The sum takes the place of this rank's part, which alone can be had again without a message.
  const Bytes reduced = parts.subspan(rank() * own, own);
  const ReduceKernel kernel = reduce_kernel(first.wire.type, transfer_op(first.signature().op));
  for (int peer = 0; peer < size(); ++peer) {
    if (peer != rank())
      kernel(reduced.data(), reduced.data(), parts.subspan(peer * own).data(), own / size_of(first.wire.type));
  }

  const ConstBytes own_part = input.subspan(std::reduce(sent.begin(), sent.begin() + rank()), own);
  std::size_t offset = 0;
  for (const Tensor& tensor : tensors_) {
    const Bytes result = tensor.operation->allocate_result(tensor.rows_for(rank(), size()).count);
    const Bytes place = reduced.subspan(offset, tensor.wire_bytes_for(rank(), size()));
    if (has_overflowed(tensor, place)) {
      std::vector<ConstBytes> rows(size());
      for (int peer = 0; peer < size(); ++peer) rows[peer] = parts.subspan(peer * own + offset, place.size());
      rows[rank()] = own_part.subspan(offset, place.size());
      average_rows(result, tensor.shape.type, rows, tensor.wire.type, tensor.postscale);
    } else {
      finish_reduction(tensor, result, place);
    }
    offset += place.size();
  }
}

void Executor::pack_for_reducescatter(Bytes packed) const {
  const Activity activity = copying_in(packed.size());
  for (int peer = 0; peer < size(); ++peer) {
    for (const Tensor& tensor : tensors_) {
      const Bytes place = take_front(packed, tensor.wire_bytes_for(peer, size()));
      pack(place, tensor.wire, tensor.input_for(peer, size()), tensor.shape.type, tensor.prescale);
    }
  }
}

void Executor::alltoall(const Tensor& tensor) {
  const AlltoallPlan plan(tensor, collectives_, rank(), size());
  trace(tensor.input.size(), plan.copies_input, "");
  const Bytes input = plan.copies_input ? packed_.take(tensor.input.size()) : tensor.input;
  copy_bytes(input, tensor.input);
  const Activity activity = transferring(input.size());
  collectives_.alltoall(input, plan.sent, plan.result, plan.received);
}

}  // namespace hvd::detail
