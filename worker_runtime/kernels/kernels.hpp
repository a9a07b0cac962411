// Arithmetic on whole buffers, with the best vector instructions that the CPU has. Results do not depend on which.
#pragma once

#include <limits>

#include "worker_runtime/kernels/dtypes.hpp"

namespace hvd::detail {

/// out[i] = a[i] op b[i]. `out` may be `a` or `b`.
///
/// Swapping `a` and `b` never changes a bit, since backends combine a pair in different orders on different ranks:
/// every NaN comes out as the same one, and -0 counts as less than +0. Integers wrap round.
using ReduceKernel = void (*)(void* out, const void* a, const void* b, std::size_t count);

/// For sum, min, max and product.
ReduceKernel reduce_kernel(DType type, Op op);

/// a[i] = b[i] = a[i] op b[i], with the same bits. Faster than a ReduceKernel and a copy, where `b` is in another
/// core's cache.
using PairKernel = void (*)(void* a, void* b, std::size_t count);
PairKernel pair_kernel(DType type, Op op);

/// Fills `out` from the front of `box`, and puts `in` there, in one pass.
void shift_through(Bytes out, Bytes box, ConstBytes in);

/// Each value times `factor`, over `divisor`. Integers round toward zero and saturate. Not for bool.
void scale(Bytes values, DType type, double factor, int divisor = 1);

/// As scale(), for floats and doubles. Returns whether every result is finite.
bool scale_and_check(Bytes values, DType type, double factor, int divisor);

/// For floats and doubles: the average of two or more `rows`, times `factor`, in one pass. It goes to `out`, and to
/// `copy` unless that is null; either can be a row. It stops shortly before the first result that is not finite, and
/// returns how many bytes it has done.
std::size_t average_while_finite(Bytes out, std::byte* copy, std::span<const ConstBytes> rows, DType type,
                                 double factor);

/// For floating types: whether each value's magnitude is less than `limit`, as rounded to the type. A NaN's is not.
bool are_all_below(ConstBytes values, DType type, double limit);
inline bool are_all_finite(ConstBytes values, DType type) {
  return are_all_below(values, type, std::numeric_limits<double>::infinity());
}

/// Of the values that are not zero. A NaN counts as an infinity.
struct MagnitudeRange {
  double smallest = std::numeric_limits<double>::infinity();
  double largest = 0;
};

/// For floats and doubles.
MagnitudeRange magnitude_range(ConstBytes values, DType type);

/// Between equal types, or between floating types of different sizes. `to` has room for all of `from`.
void convert(Bytes to, DType to_type, ConstBytes from, DType from_type);

}  // namespace hvd::detail
