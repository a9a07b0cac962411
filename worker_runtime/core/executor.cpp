#include "worker_runtime/core/executor.hpp"

#include <algorithm>
#include <numeric>

#include "worker_runtime/core/adasum.hpp"
#include "worker_runtime/core/operation_records.hpp"
#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {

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
  if (capacity_ > kMostScratchKept) *this = {};
}

FusionLimits Executor::fusion_limits(std::size_t threshold) const {
  // About where two copies cost as much as one more message.
  return {threshold, transport_.is_all_shared_memory() ? std::size_t{16} << 10 : std::size_t{512} << 10};
}

void Executor::run(std::span<const Agreed> agreed, const Batch& batch) {
  const Agreed& first = agreed[batch.front().operation];
  auto* operation = operation_of(first);
  const Signature& signature = first.decision->signature;
  if (!first.decision->error.empty()) return;
  if (signature.kind == Kind::join) {
    copy_bytes(operation->sink->allocate(sizeof(int)), std::as_bytes(std::span(&first.decision->last_to_join, 1)));
  }
  if (signature.kind == Kind::add_set) operation->action();
  if (signature.tensors.empty()) return;

  list_tensors(agreed, batch, listed_);
  run(listed_);
}

void Executor::run(std::span<const BatchTensor> tensors) {
  tensors_ = tensors;
  const Signature& signature = tensors.front().signature();
  if (recorder_ != nullptr)
    transfer_label_ = transfer_label(recorder_, transport_.medium(signature.kind == Kind::allgather), signature);
  if (signature.kind == Kind::allreduce) allreduce();
  if (signature.kind == Kind::allgather) allgather();
  if (signature.kind == Kind::reducescatter) reducescatter();
  if (signature.kind == Kind::alltoall) alltoall(tensors_.front());
  if (signature.kind == Kind::broadcast) {
    trace(tensors_.front().data.size(), false, "");
    const Activity activity = transferring(tensors_.front().data.size());
    transport_.broadcast(tensors_.front().data, signature.root);
  }
  packed_.trim();
  incoming_.trim();
}

void Executor::allreduce() {
  std::size_t total = 0;
  for (const Tensor& tensor : tensors_) {
    total += tensor.wire_bytes();
    scale(tensor.data, tensor.shape.type, tensor.signature().prescale);
  }
  const Tensor& first = tensors_.front();
  const bool in_place = is_reduced_in_place(tensors_);
  trace(total, !in_place, first.signature().op == Op::adasum ? "adasum" : transport_.allreduce_form(total));
  if (in_place) {
    reduce(first.data);
    return finish_reduction(first, first.data);
  }
  const Bytes packed = packed_.take(total);
  pack_for_allreduce(packed);
  reduce(packed);
  const Activity activity = copying_out(total);
  Bytes rest = packed;
  for (const Tensor& tensor : tensors_) {
    const Bytes place = take_front(rest, tensor.wire_bytes());
    if (tensor.operation == nullptr) continue;
    convert(tensor.data, tensor.shape.type, place, tensor.wire);
    finish_reduction(tensor, tensor.data);
  }
}

void Executor::pack_for_allreduce(Bytes packed) const {
  const Activity activity = copying_in(packed.size());
  for (const Tensor& tensor : tensors_) {
    const Bytes place = take_front(packed, tensor.wire_bytes());
    if (tensor.operation == nullptr) std::fill(place.begin(), place.end(), std::byte{0});
    convert(place, tensor.wire, tensor.data, tensor.shape.type);
  }
}

void Executor::reduce(Bytes data) {
  const Activity activity = transferring(data.size());
  const Tensor& first = tensors_.front();
  if (first.signature().op != Op::adasum) return transport_.allreduce(data, first.reduction());
  std::vector<std::size_t> counts;
  for (const Tensor& tensor : tensors_) counts.push_back(tensor.shape.count);
  adasum(transport_, rank(), size(), data, first.wire, counts);
}

void Executor::finish_reduction(const Tensor& tensor, Bytes result) const {
  scale(result, tensor.shape.type, tensor.signature().postscale, tensor.divisor(size()));
}

/// Fused, each rank's block is its parts of all tensors.
void Executor::allgather() {
  const std::size_t width = size_of(tensors_.front().wire);
  auto [blocks, results] = GatherPlan(tensors_, size());
  const bool fused = tensors_.size() > 1;
  const Bytes all = fused ? packed_.take(std::reduce(blocks.begin(), blocks.end())) : results.front();
  trace(all.size(), fused, transport_.allgather_form());
  Bytes rest = all.subspan(std::reduce(blocks.begin(), blocks.begin() + rank()));
  {
    const Activity activity = copying_in(blocks[rank()]);
    for (const Tensor& tensor : tensors_) copy_bytes(take_front(rest, tensor.data.size()), tensor.data);
  }
  {
    const Activity activity = transferring(all.size());
    transport_.allgather(all, blocks);
  }
  if (!fused) return;
  const Activity activity = copying_out(all.size());
  rest = all;
  for (int peer = 0; peer < size(); ++peer) {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const std::size_t bytes = tensors_[i].decision.counts[peer] * width;
      copy_bytes(take_front(results[i], bytes), take_front(rest, bytes));
    }
  }
}

/// Each rank is sent its share of every rank's input, and reduces those itself.
void Executor::reducescatter() {
  const Tensor& first = tensors_.front();
  const std::size_t width = size_of(first.wire);
  const std::vector<std::size_t> sent = scatter_blocks(tensors_, size());
  const bool as_it_is = is_scattered_as_it_is(tensors_);
  const Bytes input = as_it_is ? first.data : packed_.take(std::reduce(sent.begin(), sent.end()));
  trace(input.size(), !as_it_is, "");
  if (!as_it_is) pack_for_reducescatter(input);

  const Activity activity = transferring(input.size());
  const std::size_t own = sent[rank()];
  const Bytes shares = incoming_.take(own * size());
  transport_.alltoall(input, sent, shares, std::vector(size(), own));
  const ReduceKernel kernel = reduce_kernel(first.wire, transfer_op(first.signature().op));
  for (int peer = 1; peer < size(); ++peer)
    kernel(shares.data(), shares.data(), shares.subspan(peer * own).data(), own / width);
  Bytes rest = shares;
  for (const Tensor& tensor : tensors_) {
    const std::size_t count = Share(tensor.shape.count, size(), rank()).count;
    const Bytes result = tensor.operation->sink->allocate(count * size_of(tensor.shape.type));
    convert(result, tensor.shape.type, take_front(rest, count * width), tensor.wire);
    finish_reduction(tensor, result);
  }
}

void Executor::pack_for_reducescatter(Bytes packed) {
  const Activity activity = copying_in(packed.size());
  for (int peer = 0; peer < size(); ++peer) {
    for (const Tensor& tensor : tensors_) {
      const Share share(tensor.shape.count, size(), peer);
      const Bytes original = share.of(tensor.data, size_of(tensor.shape.type));
      const Bytes scaled = incoming_.take(original.size());
      copy_bytes(scaled, original);
      scale(scaled, tensor.shape.type, tensor.signature().prescale);
      convert(take_front(packed, share.count * size_of(tensor.wire)), tensor.wire, scaled, tensor.shape.type);
    }
  }
}

void Executor::alltoall(const Tensor& tensor) {
  const ExchangePlan exchange(tensor, transport_, size());
  trace(tensor.data.size(), false, "");
  const Activity activity = transferring(tensor.data.size());
  transport_.alltoall(tensor.data, exchange.sent, exchange.result, exchange.received);
}

}  // namespace hvd::detail
