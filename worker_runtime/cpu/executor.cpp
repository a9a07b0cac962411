#include "worker_runtime/cpu/executor.hpp"

#include <algorithm>
#include <numeric>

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
    transfer_label_ = transfer_label(recorder_, collectives_.medium(signature.kind == Kind::allgather), signature);
  std::vector<Tensor> unfinished;
  if (signature.kind == Kind::allreduce) unfinished = allreduce();
  if (signature.kind == Kind::allgather) allgather();
  if (signature.kind == Kind::reducescatter) unfinished = reducescatter();
  if (signature.kind == Kind::alltoall) alltoall(tensors_.front());
  if (signature.kind == Kind::broadcast) {
    trace(tensors_.front().data.size(), false, "");
    const Activity activity = transferring(tensors_.front().data.size());
    collectives_.broadcast(tensors_.front().data, signature.root);
  }
  for (Tensor& tensor : unfinished) {
    tensor.wire = tensor.wider().value_or(tensor.wire);
    run({&tensor, 1});
  }
  packed_.trim();
  incoming_.trim();
}

/// All ranks get the same bits, so all find the same tensors to have overflowed.
std::vector<BatchTensor> Executor::allreduce() {
  std::size_t total = 0;
  for (const Tensor& tensor : tensors_) total += tensor.wire_bytes();
  const Tensor& first = tensors_.front();
  const bool in_place = is_reduced_in_place(tensors_);
  trace(total, !in_place, first.signature().op == Op::adasum ? "adasum" : collectives_.allreduce_form(total));
  if (tensors_.size() == 1 && first.wire.is_plain(first.shape.type) && first.wider()) {
    average_alone(first);
    return {};
  }
  if (in_place) {
    scale(first.data, first.shape.type, first.signature().prescale);
    reduce(first.data);
    scale(first.data, first.shape.type, first.signature().postscale);
    return {};
  }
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
    } else if (tensor.operation != nullptr) {
      finish_reduction(tensor, tensor.data, place);
    }
  }
  return overflowed;
}

void Executor::pack_for_allreduce(Bytes packed) const {
  const Activity activity = copying_in(packed.size());
  for (const Tensor& tensor : tensors_) {
    const Bytes place = take_front(packed, tensor.wire_bytes());
    if (tensor.operation == nullptr) {
      fill_with_identity(place, tensor.wire.type, tensor.signature().op);
    } else {
      pack(place, tensor.wire, tensor.data, tensor.shape.type, tensor.signature().prescale);
    }
  }
}

void Executor::reduce(Bytes data) {
  const Activity activity = transferring(data.size());
  const Tensor& first = tensors_.front();
  if (first.signature().op != Op::adasum) return collectives_.allreduce(data, first.reduction());
  std::vector<std::size_t> counts;
  for (const Tensor& tensor : tensors_) counts.push_back(tensor.shape.count);
  adasum(collectives_, rank(), size(), data, first.wire.type, counts);
}

void Executor::average_alone(const Tensor& tensor) {
  Bytes data = tensor.data;
  if (tensor.operation == nullptr) {
    data = packed_.take(tensor.wire_bytes());
    pack_for_allreduce(data);
  }
  const Activity activity = transferring(data.size());
  average_in_place(collectives_, data, tensor.shape.type, tensor.signature());
}

void Executor::finish_reduction(const Tensor& tensor, Bytes result, Bytes reduced) const {
  unpack(result, tensor.shape.type, reduced, tensor.wire, tensor.signature().postscale, tensor.divisor(size()));
}

/// Fused, each rank's block is its parts of all tensors.
void Executor::allgather() {
  const std::size_t width = tensors_.front().wire.width();
  auto [blocks, results] = GatherPlan(tensors_, size());
  const bool fused = tensors_.size() > 1;
  const Bytes all = fused ? packed_.take(std::reduce(blocks.begin(), blocks.end())) : results.front();
  trace(all.size(), fused, collectives_.allgather_form());
  Bytes rest = all.subspan(std::reduce(blocks.begin(), blocks.begin() + rank()));
  {
    const Activity activity = copying_in(blocks[rank()]);
    for (const Tensor& tensor : tensors_) copy_bytes(take_front(rest, tensor.data.size()), tensor.data);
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
      const std::size_t bytes = tensors_[i].decision.counts[peer] * width;
      copy_bytes(take_front(results[i], bytes), take_front(rest, bytes));
    }
  }
}

/// Each rank is sent its share of every rank's input, and reduces those itself.
std::vector<BatchTensor> Executor::reducescatter() {
  const Tensor& first = tensors_.front();
  const std::vector<std::size_t> sent = scatter_blocks(tensors_, size());
  const bool as_it_is = is_scattered_as_it_is(tensors_);
  const Bytes input = as_it_is ? first.data : packed_.take(std::reduce(sent.begin(), sent.end()));
  trace(input.size(), !as_it_is, "");
  if (!as_it_is) pack_for_reducescatter(input);

  const Activity activity = transferring(input.size());
  const std::size_t own = sent[rank()];
  const Bytes shares = incoming_.take(own * size());
  collectives_.alltoall(input, sent, shares, std::vector(size(), own));
  // The sum takes the place of this rank's share, which alone can be had again without a message.
  const Bytes reduced = shares.subspan(rank() * own, own);
  const ReduceKernel kernel = reduce_kernel(first.wire.type, transfer_op(first.signature().op));
  for (int peer = 0; peer < size(); ++peer) {
    if (peer != rank())
      kernel(reduced.data(), reduced.data(), shares.subspan(peer * own).data(), own / size_of(first.wire.type));
  }
  if (has_compression_overflowed(reduced)) return {tensors_.begin(), tensors_.end()};

  const ConstBytes own_share = input.subspan(std::reduce(sent.begin(), sent.begin() + rank()), own);
  std::size_t offset = 0;
  for (const Tensor& tensor : tensors_) {
    const std::size_t count = Share(tensor.shape.count, size(), rank()).count;
    const Bytes result = tensor.operation->sink->allocate(count * size_of(tensor.shape.type));
    const Bytes place = reduced.subspan(offset, count * tensor.wire.width());
    if (has_overflowed(tensor, place)) {
      std::vector<ConstBytes> rows(size());
      for (int peer = 0; peer < size(); ++peer) rows[peer] = shares.subspan(peer * own + offset, place.size());
      rows[rank()] = own_share.subspan(offset, place.size());
      average_rows(result, tensor.shape.type, rows, tensor.wire.type, tensor.signature().postscale);
    } else {
      finish_reduction(tensor, result, place);
    }
    offset += place.size();
  }
  return {};
}

/// Whether it has on any rank. A share may then have overflowed before it was sent, so all must send theirs again.
bool Executor::has_compression_overflowed(Bytes reduced) {
  const auto is_compressed = [](const Tensor& tensor) { return tensor.wire.compresses(tensor.shape.type); };
  if (std::ranges::none_of(tensors_, is_compressed)) return false;
  std::uint64_t is_finite = are_all_finite(reduced, tensors_.front().wire.type) ? 1 : 0;
  collectives_.meet({&is_finite, 1});
  return is_finite == 0;
}

void Executor::pack_for_reducescatter(Bytes packed) const {
  const Activity activity = copying_in(packed.size());
  for (int peer = 0; peer < size(); ++peer) {
    for (const Tensor& tensor : tensors_) {
      const Share share(tensor.shape.count, size(), peer);
      const Bytes place = take_front(packed, share.count * tensor.wire.width());
      pack(place, tensor.wire, share.of(tensor.data, size_of(tensor.shape.type)), tensor.shape.type,
           tensor.signature().prescale);
    }
  }
}

void Executor::alltoall(const Tensor& tensor) {
  const ExchangePlan exchange(tensor, collectives_, size());
  trace(tensor.data.size(), false, "");
  const Activity activity = transferring(tensor.data.size());
  collectives_.alltoall(tensor.data, exchange.sent, exchange.result, exchange.received);
}

}  // namespace hvd::detail
