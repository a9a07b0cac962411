#pragma once

#include "worker_runtime/backends/backend.hpp"

namespace hvd::detail {

/// Adasum, in place, of tensors that lie one after the other in `data` and have `counts` elements each.
///
/// Ranks 1, 2, 4, ... apart are paired, and a pair's tensors a and b become (1 - a.b / 2a.a) a + (1 - a.b / 2b.b) b.
/// Each rank takes one slice of every rank's data and works through that tree for it, so only the dot products pass
/// between the levels. `size` is a power of two, and the type a floating one.
void adasum(Collectives& ranks, int rank, int size, Bytes data, DType type, std::span<const std::size_t> counts);

}  // namespace hvd::detail
