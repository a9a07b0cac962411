// Averages of floats whose sums may overflow, where the executor cannot simply try again from the inputs.
#pragma once

#include "worker_runtime/cpu/hierarchical_collectives.hpp"
#include "worker_runtime/negotiation/requests.hpp"

namespace hvd::detail {

/// An allreduce of floats or doubles, with the signature's scale factors.
///
/// Between hosts, the sum overwrites the input, and a copy would cost time. But only huge values can make a sum
/// overflow, and all others are then lost in its rounding. So a rank copies its input only if it has a huge value, and
/// otherwise gives zeros to the second attempt.
void average_in_place(HierarchicalCollectives& collectives, Bytes data, DType type, const Signature& signature);

}  // namespace hvd::detail
