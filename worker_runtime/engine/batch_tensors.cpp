#include "worker_runtime/engine/batch_tensors.hpp"

#include <fmt/core.h>

#include <numeric>

#include "common/text.hpp"

namespace hvd::detail {

void list_tensors(std::span<const Agreed> agreed, const Batch& batch, std::vector<BatchTensor>& tensors) {
  tensors.clear();
  for (const Part& part : batch) {
    const Decision& decision = *agreed[part.operation].decision;
    auto* own = operation_of(agreed[part.operation]);
    const Signature& signature = decision.signature;
    const TensorShape& whole = signature.tensors[part.tensor];
    const Share share(whole.count, part.pieces, part.piece);
    Bytes data = own != nullptr ? own->buffers[part.tensor] : Bytes();
    if (own != nullptr && part.pieces > 1) data = share.of(data, size_of(whole.type));
    tensors.push_back(
        {decision, own, {whole.type, share.count}, wire_for(whole.type, signature.op, signature.compression), data});
  }
}

GatherPlan::GatherPlan(std::span<const BatchTensor> tensors, int size) : blocks(size) {
  const std::size_t width = tensors.front().wire.width();
  for (const BatchTensor& tensor : tensors) {
    const std::vector<std::uint64_t>& counts = tensor.decision.counts;
    for (int peer = 0; peer < size; ++peer) blocks[peer] += counts[peer] * width;
    results.push_back(tensor.operation->sink->allocate(std::reduce(counts.begin(), counts.end()) * width));
  }
}

std::vector<std::size_t> scatter_blocks(std::span<const BatchTensor> tensors, int size) {
  std::vector<std::size_t> blocks(size);
  for (const BatchTensor& tensor : tensors) {
    for (int peer = 0; peer < size; ++peer)
      blocks[peer] += Share(tensor.shape.count, size, peer).count * tensor.wire.width();
  }
  return blocks;
}

ExchangePlan::ExchangePlan(const BatchTensor& tensor, Collectives& ranks, int size) : sent(tensor.operation->splits) {
  std::vector<std::size_t>& counts = tensor.operation->sink->splits;
  counts.resize(size);
  const std::vector one_each(size, sizeof(std::size_t));
  ranks.alltoall(std::as_bytes(std::span(sent)), one_each, std::as_writable_bytes(std::span(counts)), one_each);
  received = counts;
  for (int peer = 0; peer < size; ++peer) {
    sent[peer] *= tensor.wire.width();
    received[peer] *= tensor.wire.width();
  }
  result = tensor.operation->sink->allocate(std::reduce(received.begin(), received.end()));
}

void trace_batch(const Log& log, std::span<const BatchTensor> tensors, std::size_t bytes, bool copied,
                 std::string_view form) {
  if (!log.shows(LogLevel::trace)) return;
  const BatchTensor& first = tensors.front();
  log.write(LogLevel::trace,
            fmt::format("{}: {}, {} bytes, {}{}{}", describe_operation(first.decision.name, first.signature().kind),
                        common::counted(tensors.size(), "tensor"), bytes, copied ? "copied" : "in place",
                        form.empty() ? "" : ", ", form));
}

}  // namespace hvd::detail
