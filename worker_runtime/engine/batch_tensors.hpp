// What the executors for host memory and for the GPU share.
#pragma once

#include <span>
#include <vector>

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/engine/operation.hpp"
#include "worker_runtime/kernels/wire.hpp"
#include "worker_runtime/negotiation/fusion.hpp"
#include "worker_runtime/session/log.hpp"

namespace hvd::detail {

/// An executor lets go of scratch memory that has grown past this.
inline constexpr std::size_t kMaxScratchKept = std::size_t{256} << 20;

/// Null where this rank has joined, and only stands in.
inline Operation* operation_of(const Agreed& agreed) { return static_cast<Operation*>(agreed.ticket.get()); }

struct BatchTensor {
  const Decision& decision;
  Operation* operation;  ///< Null where this rank has joined, and only stands in.
  TensorShape shape;
  Wire wire;
  Bytes data;

  const Signature& signature() const { return decision.signature; }
  std::size_t wire_bytes() const { return shape.count * wire.width(); }
  Reduction reduction() const { return {wire.type, transfer_op(signature().op)}; }
  int divisor(int ranks) const { return signature().op == Op::average ? ranks : 1; }
  /// For another attempt, if the result of this one is not finite.
  std::optional<Wire> wider() const { return wider_wire(shape.type, signature().op, wire); }
};

/// Whether an allreduce can work in the caller's own buffer.
inline bool is_reduced_in_place(std::span<const BatchTensor> tensors) {
  return tensors.size() == 1 && tensors[0].operation != nullptr && tensors[0].wire.is_plain(tensors[0].shape.type);
}

/// Whether a reducescatter can send from it.
inline bool is_scattered_as_it_is(std::span<const BatchTensor> tensors) {
  return tensors.size() == 1 && tensors[0].wire.is_plain(tensors[0].shape.type) && tensors[0].signature().prescale == 1;
}

/// Replaces `tensors`.
void list_tensors(std::span<const Agreed> agreed, const Batch& batch, std::vector<BatchTensor>& tensors);

/// Each rank's bytes of a fused allgather, and each tensor's result, newly allocated.
struct GatherPlan {
  GatherPlan(std::span<const BatchTensor> tensors, int size);

  std::vector<std::size_t> blocks;
  std::vector<Bytes> results;
};

/// Each rank's bytes of a fused reducescatter.
std::vector<std::size_t> scatter_blocks(std::span<const BatchTensor> tensors, int size);

/// An alltoall's bytes by rank, which the ranks tell each other, and its result, newly allocated.
struct ExchangePlan {
  ExchangePlan(const BatchTensor& tensor, Collectives& ranks, int size);

  std::vector<std::size_t> sent;
  std::vector<std::size_t> received;
  Bytes result;
};

void trace_batch(const Log& log, std::span<const BatchTensor> tensors, std::size_t bytes, bool copied,
                 std::string_view form);

}  // namespace hvd::detail
