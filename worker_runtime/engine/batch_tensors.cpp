#include "worker_runtime/engine/batch_tensors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "common/text.hpp"

namespace hvd::detail {
namespace {

void exchange_splits(Operation& operation, Collectives& collectives, int rank, int size) {
  // A count is only sent where rows can be, so a gather or a scatter takes one message for each rank.
  const Signature& signature = operation.signature;
  const Partition root(size, size, signature.root);
  const Partition all(size, 1, 0);
  const Partition none(0, 1, 0);
  const bool is_root = rank == signature.root;
  Partition receivers = all;
  Partition senders = all;
  if (signature.kind == Kind::gather) std::tie(receivers, senders) = std::pair(root, is_root ? all : none);
  if (signature.kind == Kind::scatter) std::tie(receivers, senders) = std::pair(is_root ? all : none, root);
  const auto one_count_for = [size](Partition ranks) {
    std::vector<std::size_t> bytes(size);
    std::ranges::fill(std::span(bytes).subspan(ranks.first, ranks.count), sizeof(std::size_t));
    return bytes;
  };
  std::vector<std::size_t>& rows = operation.received_rows;
  rows.resize(size);
  collectives.alltoall(
      receivers.of(std::as_bytes(std::span(operation.sent_rows)), sizeof(std::size_t)), one_count_for(receivers),
      senders.of(std::as_writable_bytes(std::span(rows)), sizeof(std::size_t)), one_count_for(senders));
}

}  // namespace

void list_tensors(std::span<const Agreed> agreed, const Batch& batch, std::vector<BatchTensor>& tensors) {
  tensors.clear();
  for (const Part& part : batch) {
    const Agreed& entry = agreed[part.operation];
    Operation* operation = operation_of(entry);
    const Signature& signature = entry.decision->signature;
    const TensorShape& shape = signature.tensors[part.tensor];
    const Partition piece(shape.count(), part.pieces, part.piece);
    TensorMemory memory = operation != nullptr ? operation->memory[part.tensor] : TensorMemory{};
    if (operation != nullptr && part.pieces > 1) {
      memory.input = piece.of(memory.input, size_of(shape.type));
      if (memory.output) memory.output = piece.of(*memory.output, size_of(shape.type));
    }
    BatchTensor& tensor =
        tensors.emplace_back(BatchTensor{*entry.decision, operation, shape, piece.count, entry.wire_of(part.tensor),
                                         signature.prescale, signature.postscale, memory.input, memory.output});
    if (const std::optional<int> exponent = entry.exponent_of(part.tensor)) {
      tensor.prescale = std::ldexp(tensor.prescale, *exponent);
      tensor.postscale = std::ldexp(tensor.postscale, -*exponent);
    }
  }
}

AllgatherPlan::AllgatherPlan(std::span<const BatchTensor> tensors, int size) : blocks(size) {
  for (const BatchTensor& tensor : tensors) {
    const std::vector<std::uint64_t>& rows = tensor.decision.rows;
    for (int peer = 0; peer < size; ++peer) blocks[peer] += tensor.bytes_from(peer);
    tensor.operation->received_rows.assign(rows.begin(), rows.end());
    results.push_back(tensor.operation->allocate_result(std::reduce(rows.begin(), rows.end())));
  }
}

std::vector<std::size_t> reducescatter_blocks(std::span<const BatchTensor> tensors, int size) {
  std::vector<std::size_t> blocks(size);
  for (const BatchTensor& tensor : tensors) {
    for (int peer = 0; peer < size; ++peer) blocks[peer] += tensor.wire_bytes_for(peer, size);
  }
  return blocks;
}

AlltoallPlan::AlltoallPlan(const BatchTensor& tensor, Collectives& collectives, int rank, int size)
    : sent(tensor.operation->sent_rows) {
  const std::vector<std::size_t>& rows = tensor.operation->received_rows;
  if (rows.empty()) exchange_splits(*tensor.operation, collectives, rank, size);
  received = rows;
  for (int peer = 0; peer < size; ++peer) {
    sent[peer] *= tensor.shape.row_bytes();
    received[peer] *= tensor.shape.row_bytes();
  }
  result = tensor.operation->allocate_result(std::reduce(rows.begin(), rows.end()));
  copies_input = overlap(tensor.input, result);
}

void trace_batch(const Log& log, std::span<const BatchTensor> tensors, std::size_t bytes, bool copied,
                 std::string_view algorithm) {
  if (!log.shows(LogLevel::trace)) return;
  const BatchTensor& first = tensors.front();
  log.write(LogLevel::trace, fmt::format("{}: {}, {} bytes, {}{}{}", describe(first.decision.name, first.signature()),
                                         common::counted(tensors.size(), "tensor"), bytes,
                                         copied ? "copied" : "in place", algorithm.empty() ? "" : ", ", algorithm));
}

}  // namespace hvd::detail
