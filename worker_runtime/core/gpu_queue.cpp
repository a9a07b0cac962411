#include "worker_runtime/core/gpu_queue.hpp"

#include <fmt/core.h>

#include <numeric>

namespace hvd::detail {

GpuQueue::GpuQueue(std::shared_ptr<Gpu> gpu, Transport& host_transport, const Log& log, std::string name)
    : gpu_(std::move(gpu)),
      host_transport_(host_transport),
      topology_(host_transport.topology()),
      log_(log),
      name_(std::move(name)),
      stream_(gpu_->new_stream()),
      transport_(topology_) {}

void GpuQueue::enqueue(std::span<const BatchTensor> tensors) {
  tensors_ = tensors;
  const BatchTensor& first = tensors.front();
  const Kind kind = first.signature().kind;
  if (kind == Kind::allreduce) allreduce();
  if (kind == Kind::allgather) allgather();
  if (kind == Kind::reducescatter) reducescatter();
  if (kind == Kind::alltoall) alltoall();
  if (kind == Kind::broadcast) {
    trace(first.data.size(), false);
    transport_.all().broadcast(std::array{Piece{first.data, first.signature().root}});
  }
  flush();
}

void GpuQueue::allreduce() {
  std::size_t total = 0;
  for (const BatchTensor& tensor : tensors_) total += tensor.wire_bytes();
  const BatchTensor& first = tensors_.front();
  const bool in_place = is_reduced_in_place(tensors_);
  trace(total, !in_place, transport_.allreduce_form());
  const Bytes packed = in_place ? first.data : scratch(total);
  Bytes rest = packed;
  for (const BatchTensor& tensor : tensors_) {
    const Bytes place = take_front(rest, tensor.wire_bytes());
    if (tensor.operation == nullptr) gpu_->enqueue_clear(stream(), place);
    plan(place, tensor.wire, tensor.data, tensor.shape.type, tensor.signature().prescale);
  }
  flush();
  transport_.allreduce(packed, first.reduction());
  rest = packed;
  for (const BatchTensor& tensor : tensors_) plan_result(tensor, tensor.data, take_front(rest, tensor.wire_bytes()));
}

void GpuQueue::allgather() {
  GatherPlan gather(tensors_, topology_.size);
  const DataType type = tensors_.front().wire;
  const bool fused = tensors_.size() > 1;
  const Bytes all = fused ? scratch(std::reduce(gather.blocks.begin(), gather.blocks.end())) : gather.results.front();
  trace(all.size(), fused, transport_.allgather_form());
  const std::vector<Piece> pieces = pieces_by_rank(all, gather.blocks);
  Bytes rest = pieces[topology_.rank].data;
  for (const BatchTensor& tensor : tensors_) plan(take_front(rest, tensor.data.size()), type, tensor.data, type);
  flush();
  transport_.allgather(pieces);
  rest = all;
  for (int peer = 0; fused && peer < topology_.size; ++peer) {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const std::size_t bytes = tensors_[i].decision.counts[peer] * size_of(type);
      plan(take_front(gather.results[i], bytes), type, take_front(rest, bytes), type);
    }
  }
}

void GpuQueue::reducescatter() {
  const BatchTensor& first = tensors_.front();
  const std::size_t width = size_of(first.wire);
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
      plan(take_front(rest, share.count * width), tensor.wire, share.of(tensor.data, size_of(tensor.shape.type)),
           tensor.shape.type, tensor.signature().prescale);
    }
  }
  flush();
  Bytes reduced = as_it_is ? results.front() : pieces[topology_.rank].data;
  transport_.all().reduce(pieces, reduced, first.reduction());
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    plan_result(tensors_[i], results[i],
                take_front(reduced, results[i].size() / size_of(tensors_[i].shape.type) * width));
  }
}

void GpuQueue::alltoall() {
  // NCCL may have held a peer up, and the exchange of the counts has the backend's time limit.
  host_transport_.barrier();
  const BatchTensor& tensor = tensors_.front();
  const ExchangePlan exchange(tensor, host_transport_, topology_.size);
  trace(tensor.data.size(), false);
  transport_.all().exchange(pieces_by_rank(tensor.data, exchange.sent),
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
  if (scratch_ && scratch_->bytes().size() > kMostScratchKept) scratch_.reset();
}

void GpuQueue::plan(Bytes to, DataType to_type, ConstBytes from, DataType from_type, double factor, int divisor) {
  if (to.empty() || from.empty() || (to.data() == from.data() && factor == 1 && divisor == 1)) return;
  transfers_.push_back({from.data(), to.data(), from.size() / size_of(from_type), factor, divisor, from_type, to_type});
}

void GpuQueue::plan_result(const BatchTensor& tensor, Bytes result, ConstBytes reduced) {
  plan(result, tensor.shape.type, reduced, tensor.wire, tensor.signature().postscale, tensor.divisor(topology_.size));
}

void GpuQueue::flush() {
  gpu_->enqueue_transfers(stream(), transfers_);
  transfers_.clear();
}

void GpuQueue::trace(std::size_t bytes, bool copied, std::string_view form) const {
  if (log_.shows(LogLevel::trace))
    trace_batch(log_, tensors_, bytes, copied, fmt::format("{}{}{}", form, form.empty() ? "" : ", ", name_));
}

}  // namespace hvd::detail
