#pragma once

#include <span>
#include <vector>

#include "common/small_vector.hpp"
#include "worker_runtime/negotiation/negotiation.hpp"

namespace hvd::detail {

struct FusionLimits {
  std::size_t batch_bytes = 0;   ///< 0 turns fusion off.
  std::size_t tensor_bytes = 0;  ///< A larger tensor goes alone: copying it would cost more than a message of its own.
};

/// One tensor of one agreed operation. An operation without tensors has one part all the same.
struct Part {
  std::size_t operation = 0;
  std::size_t tensor = 0;
  std::size_t piece = 0;  ///< Which Partition of the tensor, where a large one is cut into `pieces`.
  std::size_t pieces = 1;

  bool operator==(const Part&) const = default;
};

/// Parts that travel as one message.
using Batch = common::SmallVector<Part>;
using BatchList = common::SmallVector<Batch>;

/// Merges allreduces, allgathers and reducescatters with their like, looking past those that do not fit. Cuts up a
/// very large average. A batch stands at the place of its last tensor: on a GPU it waits for that one, and must not
/// hold up those that were ready earlier. It reads only what the ranks have agreed, so every rank makes the same plan.
BatchList plan_batches(std::span<const Agreed> agreed, FusionLimits limits);

/// An average is a sum until it is scaled.
constexpr Op transfer_op(Op op) { return op == Op::average ? Op::sum : op; }

}  // namespace hvd::detail
