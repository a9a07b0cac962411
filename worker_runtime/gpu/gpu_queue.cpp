#include "worker_runtime/gpu/gpu_queue.hpp"

#include <fmt/core.h>

#include <numeric>

namespace hvd::detail {
namespace {

using Action = Transfer::Action;

bool has_integer_sums(const BatchTensor& tensor) {
  return !is_floating(tensor.shape.type) && !tensor.wire.is_plain(tensor.shape.type);
}

}  // namespace

GpuQueue::GpuQueue(std::shared_ptr<Gpu> gpu, HierarchicalCollectives& host_transport, const Log& log, std::string name)
    : gpu_(std::move(gpu)),
      host_transport_(host_transport),
      topology_(host_transport.topology()),
      log_(log),
      name_(std::move(name)),
      stream_(gpu_->new_stream()),
      collectives_(topology_) {}

void GpuQueue::enqueue(std::span<const BatchTensor> tensors, std::byte* overflow_flag) {
  tensors_ = tensors;
  overflow_flag_ = overflow_flag;
  if (overflow_flag != nullptr) gpu_->enqueue_clear(stream(), {overflow_flag, 1});
  const BatchTensor& first = tensors.front();
  const Kind kind = first.signature().kind;
  if (kind == Kind::allreduce) allreduce();
  if (kind == Kind::allgather) allgather();
  if (kind == Kind::reducescatter) reducescatter();
  if (kind == Kind::alltoall) alltoall();
  if (kind == Kind::broadcast) {
    trace(first.data.size(), false);
    collectives_.all().broadcast(std::array{Piece{first.data, first.signature().root}});
  }
  flush();
}

void GpuQueue::allreduce() {
  std::size_t total = 0;
  for (const BatchTensor& tensor : tensors_) total += tensor.wire_bytes();
  const BatchTensor& first = tensors_.front();
  // Where a second attempt may follow, the input must last. NCCL then reads it where it is, and writes to scratch.
  const bool is_plain = is_reduced_in_place(tensors_);
  const bool in_place = is_plain && overflow_flag_ == nullptr;
  const bool as_it_is = is_plain && first.signature().prescale == 1;
  trace(total, !in_place && !as_it_is, collectives_.allreduce_form());
  const Bytes packed = in_place ? first.data : scratch(total);
  std::vector<Bytes> places;
  Bytes rest = packed;
  for (const BatchTensor& tensor : tensors_) {
    places.push_back(take_front(rest, tensor.wire_bytes()));
    if (!as_it_is) plan_input(tensor, places.back(), tensor.data);
  }
  flush();
  collectives_.allreduce(as_it_is ? first.data : packed, packed, first.reduction());
  for (std::size_t i = 0; i < tensors_.size(); ++i) plan_check(tensors_[i], places[i]);
  flush();
  for (std::size_t i = 0; i < tensors_.size(); ++i) plan_result(tensors_[i], tensors_[i].data, places[i]);
}

void GpuQueue::allgather() {
  GatherPlan gather(tensors_, topology_.size);
  const DataType type = tensors_.front().wire.type;
  const bool fused = tensors_.size() > 1;
  const Bytes all = fused ? scratch(std::reduce(gather.blocks.begin(), gather.blocks.end())) : gather.results.front();
  trace(all.size(), fused, collectives_.allgather_form());
  const std::vector<Piece> pieces = pieces_by_rank(all, gather.blocks);
  Bytes rest = pieces[topology_.rank].data;
  for (const BatchTensor& tensor : tensors_) plan_copy(take_front(rest, tensor.data.size()), tensor.data, type);
  flush();
  collectives_.allgather(pieces);
  rest = all;
  for (int peer = 0; fused && peer < topology_.size; ++peer) {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const std::size_t bytes = tensors_[i].decision.counts[peer] * size_of(type);
      plan_copy(take_front(gather.results[i], bytes), take_front(rest, bytes), type);
    }
  }
}

void GpuQueue::reducescatter() {
  const BatchTensor& first = tensors_.front();
  const std::vector<std::size_t> blocks = scatter_blocks(tensors_, topology_.size);
  const std::size_t total = std::reduce(blocks.begin(), blocks.end());
  std::vector<Bytes> results;
  for (const BatchTensor& tensor : tensors_) {
    const Share own(tensor.shape.count, topology_.size, topology_.rank);
    results.push_back(tensor.operation->sink->allocate(own.count * size_of(tensor.shape.type)));
  }
  const bool as_it_is = is_scattered_as_it_is(tensors_);
  trace(total, !as_it_is);
  const std::vector<Piece> pieces = pieces_by_rank(as_it_is ? first.data : scratch(total), blocks);
  for (int peer = 0; !as_it_is && peer < topology_.size; ++peer) {
    Bytes rest = pieces[peer].data;
    for (const BatchTensor& tensor : tensors_) {
      const Share share(tensor.shape.count, topology_.size, peer);
      const Bytes place = take_front(rest, share.count * tensor.wire.width());
      plan_input(tensor, place, share.of(tensor.data, size_of(tensor.shape.type)));
    }
  }
  flush();
  Bytes reduced = as_it_is ? results.front() : pieces[topology_.rank].data;
  collectives_.all().reduce(pieces, reduced, first.reduction());
  std::vector<Bytes> places;
  for (const BatchTensor& tensor : tensors_) {
    const Share own(tensor.shape.count, topology_.size, topology_.rank);
    places.push_back(take_front(reduced, own.count * tensor.wire.width()));
    plan_check(tensor, places.back());
  }
  flush();
  for (std::size_t i = 0; i < tensors_.size(); ++i) plan_result(tensors_[i], results[i], places[i]);
}

void GpuQueue::alltoall() {
  // NCCL may have held a peer up, and the exchange of the counts has the backend's time limit.
  host_transport_.barrier();
  const BatchTensor& tensor = tensors_.front();
  const ExchangePlan exchange(tensor, host_transport_, topology_.size);
  trace(tensor.data.size(), false);
  collectives_.all().exchange(pieces_by_rank(tensor.data, exchange.sent),
                              pieces_by_rank(exchange.result, exchange.received));
}

Bytes GpuQueue::scratch(std::size_t bytes) {
  if (!scratch_ || scratch_->bytes().size() < bytes) {
    scratch_.reset();
    scratch_ = std::make_unique<GpuBlock>(gpu_, bytes);
    scratch_->hand_to(stream());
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

void GpuQueue::plan_copy(Bytes to, ConstBytes from, DataType type) {
  plan(
      {.from = from.data(), .to = to.data(), .count = from.size() / size_of(type), .from_type = type, .to_type = type});
}

void GpuQueue::plan_input(const BatchTensor& tensor, Bytes place, ConstBytes input) {
  const DataType wire = tensor.wire.type;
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
        .factor = tensor.signature().prescale,
        .from_type = tensor.shape.type,
        .to_type = wire,
        .action = has_integer_sums(tensor) ? Action::widen : Action::convert});
}

void GpuQueue::plan_check(const BatchTensor& tensor, ConstBytes reduced) {
  if (!tensor.wider()) return;
  plan({.from = reduced.data(),
        .count = reduced.size() / tensor.wire.width(),
        .from_type = tensor.wire.type,
        .action = Action::check});
}

void GpuQueue::plan_result(const BatchTensor& tensor, Bytes result, ConstBytes reduced) {
  plan({.from = reduced.data(),
        .to = result.data(),
        .count = result.size() / size_of(tensor.shape.type),
        .factor = tensor.signature().postscale,
        .divisor = tensor.divisor(topology_.size),
        .from_type = tensor.wire.type,
        .to_type = tensor.shape.type,
        .action = has_integer_sums(tensor) ? Action::narrow : Action::convert});
}

void GpuQueue::flush() {
  gpu_->enqueue_transfers(stream(), transfers_, overflow_flag_);
  transfers_.clear();
}

void GpuQueue::trace(std::size_t bytes, bool copied, std::string_view form) const {
  if (log_.shows(LogLevel::trace))
    trace_batch(log_, tensors_, bytes, copied, fmt::format("{}{}{}", form, form.empty() ? "" : ", ", name_));
}

}  // namespace hvd::detail
