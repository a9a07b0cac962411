// A 16-bit float has a narrow range: fp16 overflows above 65504, and rounds values below 3e-8 to zero. So a tensor is
// scaled by a power of two before it is compressed, which changes no bit of a significand, and scaled back afterwards.
#pragma once

#include "worker_runtime/kernels/kernels.hpp"

#include <optional>

namespace hvd::detail {

struct CompressedReduction {
  Compression compression;
  Op op;
  int ranks;
  std::size_t count;
  double prescale = 1;
  double postscale = 1;
};

/// The largest exponent with which no partial result can overflow, for inputs that lie in `range` on all ranks. Nothing
/// if a value would then become zero, or be less precise than without scaling: such a tensor is sent uncompressed.
std::optional<int> choose_exponent(MagnitudeRange range, const CompressedReduction& reduction);

}  // namespace hvd::detail
