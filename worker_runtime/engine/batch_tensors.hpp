// What the executors for host memory and for the GPU share.
#pragma once

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/engine/operation.hpp"
#include "worker_runtime/negotiation/fusion.hpp"
#include "worker_runtime/session/log.hpp"

namespace hvd::detail {

/// An executor frees scratch memory that has grown past this.
inline constexpr std::size_t kMaxScratchKept = std::size_t{256} << 20;

/// Null on a rank that has called join().
inline Operation* operation_of(const Agreed& agreed) { return static_cast<Operation*>(agreed.request.get()); }

/// A tensor, or a piece of a large one.
struct BatchTensor {
  const Decision& decision;
  Operation* operation;  ///< Null on a rank that has called join().
  const TensorShape& shape;
  std::size_t count;
  WireFormat wire;
  double prescale;  ///< These two include the scaling for compression.
  double postscale;
  Bytes input;
  std::optional<Bytes> output;

  const Signature& signature() const { return decision.signature; }
  Kind kind() const { return transfer_kind(signature().kind); }
  std::size_t wire_bytes() const { return count * wire.width(); }
  Reduction reduction() const { return {wire.type, transfer_op(signature().op)}; }
  int divisor(int ranks) const { return signature().op == Op::average ? ranks : 1; }
  /// For another attempt, if the result of this one is not finite.
  std::optional<WireFormat> wider() const { return wider_wire(shape.type, signature().op, wire); }

  /// A rank's part of a reducescatter: its rows, its input, and its bytes on the wire.
  Partition rows_for(int rank, int size) const {
    return {shape.rows, static_cast<std::size_t>(size), static_cast<std::size_t>(rank)};
  }
  Bytes input_for(int rank, int size) const { return rows_for(rank, size).of(input, shape.row_bytes()); }
  std::size_t wire_bytes_for(int rank, int size) const {
    return rows_for(rank, size).count * shape.row_size() * wire.width();
  }
  /// A rank's part of an allgather.
  std::size_t bytes_from(int rank) const { return decision.rows[rank] * shape.row_bytes(); }
};

/// Whether the batch is one tensor that travels in its own dtype, and so needs no fusion buffer.
inline bool is_plain_tensor(std::span<const BatchTensor> tensors) {
  return tensors.size() == 1 && tensors[0].wire.is_plain(tensors[0].shape.type);
}

/// Whether a reduction can send straight from the caller's input.
inline bool is_sent_without_copy(std::span<const BatchTensor> tensors) {
  return is_plain_tensor(tensors) && tensors[0].operation != nullptr && tensors[0].prescale == 1;
}

/// Replaces `tensors`.
void list_tensors(std::span<const Agreed> agreed, const Batch& batch, std::vector<BatchTensor>& tensors);

/// Each rank's bytes of a fused allgather, and each tensor's result, newly allocated.
struct AllgatherPlan {
  AllgatherPlan(std::span<const BatchTensor> tensors, int size);

  std::vector<std::size_t> blocks;
  std::vector<Bytes> results;
};

/// Each rank's bytes of a fused reducescatter.
std::vector<std::size_t> reducescatter_blocks(std::span<const BatchTensor> tensors, int size);

/// An alltoall's bytes by rank, which the ranks tell each other unless the negotiation has, and its result, newly
/// allocated.
struct AlltoallPlan {
  AlltoallPlan(const BatchTensor& tensor, Collectives& collectives, int rank, int size);

  std::vector<std::size_t> sent;
  std::vector<std::size_t> received;
  Bytes result;
  bool copies_input = false;  ///< The result overlaps it.
};

void trace_batch(const Log& log, std::span<const BatchTensor> tensors, std::size_t bytes, bool copied,
                 std::string_view algorithm);

}  // namespace hvd::detail
