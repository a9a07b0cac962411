#include "worker_runtime/gpu/gpu_queue.hpp"

#include <fmt/core.h>

#include <bit>
#include <numeric>

namespace hvd::detail {
namespace {

using Action = Transfer::Action;

bool has_integer_sums(const BatchTensor& tensor) {
  return !is_floating(tensor.shape.type) && !tensor.wire.is_plain(tensor.shape.type);
}

}  // namespace

GpuQueue::GpuQueue(std::shared_ptr<Gpu> gpu, HierarchicalCollectives& host_collectives, const Log& log,
                   std::string name, GpuHandle* last_transfer)
    : gpu_(std::move(gpu)),
      host_collectives_(host_collectives),
      topology_(host_collectives.topology()),
      log_(log),
      name_(std::move(name)),
      last_transfer_(last_transfer),
      stream_(gpu_->new_stream()),
      collectives_(topology_) {}

void GpuQueue::enqueue(std::span<const BatchTensor> tensors) {
  tensors_ = tensors;
  const BatchTensor& first = tensors.front();
  const Kind kind = first.kind();
  if (kind == Kind::allreduce) allreduce();
  if (kind == Kind::allgather) allgather();
  if (kind == Kind::reducescatter) reducescatter();
  if (kind == Kind::alltoall) alltoall();
  if (kind == Kind::broadcast) broadcast(first);
  flush();
}

void GpuQueue::broadcast(const BatchTensor& tensor) {
  const Piece piece{tensor.output.value(), tensor.signature().root};
  trace(piece.data.size(), false);
  if (topology_.rank == piece.rank) plan_copy(piece.data, tensor.input, tensor.shape.type);
  transfer([&] { collectives_.all().broadcast({&piece, 1}); });
}

void GpuQueue::allreduce() {
  // In the fusion buffer, each tensor begins where the kernel can use its widest accesses.
  std::vector<std::size_t> offsets;
  std::size_t total = 0;
  for (const BatchTensor& tensor : tensors_) {
    offsets.push_back(aligned_for_transfer(total));
    total = offsets.back() + tensor.wire_bytes();
  }
  const BatchTensor& first = tensors_.front();
  const bool in_output = is_plain_tensor(tensors_) && first.output;
  const bool without_copy = is_sent_without_copy(tensors_) && headroom(first) == 1;
  trace(total, !in_output && !without_copy, collectives_.allreduce_algorithm());
  const Bytes packed = in_output ? *first.output : scratch(total);
  const auto place_of = [&](std::size_t i) { return packed.subspan(offsets[i], tensors_[i].wire_bytes()); };

  for (std::size_t i = 0; !without_copy && i < tensors_.size(); ++i)
    plan_input(tensors_[i], place_of(i), tensors_[i].input);
  transfer([&] { collectives_.allreduce(without_copy ? first.input : packed, packed, first.reduction()); });
  for (std::size_t i = 0; i < tensors_.size(); ++i)
    plan_result(tensors_[i], tensors_[i].output.value_or(Bytes()), place_of(i));
}

void GpuQueue::allgather() {
  AllgatherPlan gather(tensors_, topology_.size);
  const DType type = tensors_.front().wire.type;
  const bool fused = tensors_.size() > 1;
  const Bytes all = fused ? scratch(std::reduce(gather.blocks.begin(), gather.blocks.end())) : gather.results.front();
  trace(all.size(), fused, collectives_.allgather_algorithm());
  const std::vector<Piece> pieces = pieces_by_rank(all, gather.blocks);
  Bytes rest = pieces[topology_.rank].data;
  for (const BatchTensor& tensor : tensors_) plan_copy(take_front(rest, tensor.input.size()), tensor.input, type);
  transfer([&] { collectives_.allgather(pieces); });
  rest = all;
  for (int peer = 0; fused && peer < topology_.size; ++peer) {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const std::size_t bytes = tensors_[i].bytes_from(peer);
      plan_copy(take_front(gather.results[i], bytes), take_front(rest, bytes), type);
    }
  }
}

void GpuQueue::reducescatter() {
  const BatchTensor& first = tensors_.front();
  const std::vector<std::size_t> blocks = reducescatter_blocks(tensors_, topology_.size);
  const std::size_t total = std::reduce(blocks.begin(), blocks.end());
  std::vector<Bytes> results;
  for (const BatchTensor& tensor : tensors_)
    results.push_back(tensor.operation->allocate_result(tensor.rows_for(topology_.rank, topology_.size).count));
  const bool without_copy = is_sent_without_copy(tensors_) && headroom(first) == 1;
  trace(total, !without_copy);
  const std::vector<Piece> pieces = pieces_by_rank(without_copy ? first.input : scratch(total), blocks);
  for (int peer = 0; !without_copy && peer < topology_.size; ++peer) {
    Bytes rest = pieces[peer].data;
    for (const BatchTensor& tensor : tensors_) {
      const Bytes place = take_front(rest, tensor.wire_bytes_for(peer, topology_.size));
      plan_input(tensor, place, tensor.input_for(peer, topology_.size));
    }
  }
  Bytes reduced = without_copy ? results.front() : pieces[topology_.rank].data;
  transfer([&] { collectives_.all().reduce(pieces, reduced, first.reduction()); });
  for (std::size_t i = 0; i < tensors_.size(); ++i)
    plan_result(tensors_[i], results[i],
                take_front(reduced, tensors_[i].wire_bytes_for(topology_.rank, topology_.size)));
}

void GpuQueue::alltoall() {
  // NCCL may have held a peer up, and the exchange of the counts has the backend's time limit.
  host_collectives_.barrier();
  const BatchTensor& tensor = tensors_.front();
  const AlltoallPlan exchange(tensor, host_collectives_, topology_.rank, topology_.size);
  trace(tensor.input.size(), exchange.copies_input);
  const Bytes input = exchange.copies_input ? scratch(tensor.input.size()) : tensor.input;
  if (exchange.copies_input) plan_copy(input, tensor.input, tensor.shape.type);
  transfer([&] {
    collectives_.all().exchange(pieces_by_rank(input, exchange.sent),
                                pieces_by_rank(exchange.result, exchange.received));
  });
}

Bytes GpuQueue::scratch(std::size_t bytes) {
  if (!scratch_ || scratch_->bytes().size() < bytes) {
    scratch_.reset();
    scratch_ = std::make_unique<GpuBlock>(gpu_, bytes);
    scratch_->set_stream(stream());
  }
  return scratch_->bytes().first(bytes);
}

void GpuQueue::trim() {
  if (scratch_ && scratch_->bytes().size() > kMaxScratchKept) scratch_.reset();
}

void GpuQueue::plan(const Transfer& transfer) {
  const bool is_idle = transfer.action == Action::convert && transfer.to == transfer.from && transfer.factor == 1 &&
                       transfer.divisor == 1;
  if (transfer.count > 0 && !is_idle) transfers_.push_back(transfer);
}

void GpuQueue::plan_copy(Bytes to, ConstBytes from, DType type) {
  plan(
      {.from = from.data(), .to = to.data(), .count = from.size() / size_of(type), .from_type = type, .to_type = type});
}

void GpuQueue::plan_input(const BatchTensor& tensor, Bytes place, ConstBytes input) {
  const DType wire = tensor.wire.type;
  if (tensor.operation == nullptr) {
    return plan({.to = place.data(),
                 .count = place.size() / size_of(wire),
                 .factor = identity_of(wire, tensor.signature().op),
                 .from_type = wire,
                 .to_type = wire,
                 .action = Action::fill});
  }
  plan({.from = input.data(),
        .to = place.data(),
        .count = input.size() / size_of(tensor.shape.type),
        .factor = tensor.prescale / headroom(tensor),
        .from_type = tensor.shape.type,
        .to_type = wire,
        .action = has_integer_sums(tensor) ? Action::widen : Action::convert});
}

/// A sum of floats that overflows could only be tried again if the host waited for it. So the values of such an average
/// are first divided by a power of two that is no less than the number of ranks. ncclAvg would divide by that number
/// itself, which rounds every value, and NCCL does not give it to an NVLink switch.
double GpuQueue::headroom(const BatchTensor& tensor) const {
  return tensor.wider() ? std::bit_ceil(static_cast<unsigned>(topology_.size)) : 1;
}

void GpuQueue::plan_result(const BatchTensor& tensor, Bytes result, ConstBytes reduced) {
  const int divisor = tensor.divisor(topology_.size);
  const bool is_divided = headroom(tensor) == divisor;
  plan({.from = reduced.data(),
        .to = result.data(),
        .count = result.size() / size_of(tensor.shape.type),
        .factor = tensor.postscale * (is_divided ? 1 : headroom(tensor)),
        .divisor = is_divided ? 1 : divisor,
        .from_type = tensor.wire.type,
        .to_type = tensor.shape.type,
        .action = has_integer_sums(tensor) ? Action::narrow : Action::convert});
}

void GpuQueue::flush() {
  gpu_->enqueue_transfers(stream(), transfers_);
  transfers_.clear();
}

void GpuQueue::transfer(const std::function<void()>& nccl_calls) {
  flush();
  if (last_transfer_ != nullptr && *last_transfer_) gpu_->enqueue_wait(stream(), *last_transfer_);
  nccl_calls();
  if (last_transfer_ != nullptr) *last_transfer_ = gpu_->record_event(stream());
}

void GpuQueue::trace(std::size_t bytes, bool copied, std::string_view algorithm) const {
  if (log_.shows(LogLevel::trace))
    trace_batch(log_, tensors_, bytes, copied, fmt::format("{}{}{}", algorithm, algorithm.empty() ? "" : ", ", name_));
}

}  // namespace hvd::detail
