// The form in which a reduction's values travel and are combined.
//
// An average is a sum that is then divided, and the sum may not fit where the average does. Integers and 16-bit floats
// are therefore summed in a wider type. Floats and doubles hardly ever overflow, so they travel as they are. A result
// that is then not finite is computed again, in a wider format. For compressed ones, see compression.hpp.
#pragma once

#include <optional>

#include "worker_runtime/kernels/dtypes.hpp"

namespace hvd::detail {

struct WireFormat {
  DType type;
  bool is_split = false;  ///< Each value travels as two of `type`: a Split.

  constexpr std::size_t width() const { return size_of(type) * (is_split ? 2 : 1); }
  constexpr bool is_plain(DType buffer_type) const { return type == buffer_type && !is_split; }
  constexpr bool compresses(DType buffer_type) const { return width() < size_of(buffer_type); }
};

/// No sum of floats or doubles overflows in it.
inline constexpr WireFormat kSplitDoubles{DType::float64, true};

/// The wire of the first attempt.
constexpr WireFormat wire_for(DType type, Op op, Compression compression) {
  if (type >= DType::float32) {
    if (compression == Compression::none) return {type};
    return {compression == Compression::fp16 ? DType::float16 : DType::bfloat16};
  }
  if (op != Op::average) return {type};
  if (is_floating(type)) return {DType::float32};
  return {size_of(type) == 1 ? DType::int32 : DType::int64, size_of(type) == 8};
}

/// The wire for another attempt, where a result is not finite. Nothing if `wire` cannot be the cause of that.
constexpr std::optional<WireFormat> wider_wire(DType type, Op op, WireFormat wire) {
  const bool can_overflow = op == Op::average && type >= DType::bfloat16 && !wire.is_split && !wire.compresses(type);
  return can_overflow ? std::optional(kSplitDoubles) : std::nullopt;
}

/// Puts `values`, each times `factor`, on the wire. `to` has room for them.
void pack(Bytes to, WireFormat wire, ConstBytes values, DType type, double factor);
/// Takes reduced values off the wire, each times `factor`, over `divisor`. It may change `from`.
void unpack(Bytes values, DType type, Bytes from, WireFormat wire, double factor, int divisor);

/// The average of `rows`, value by value, times `factor`, also where their sum overflows. `result` can be a row.
void average_rows(Bytes result, DType type, std::span<const ConstBytes> rows, DType row_type, double factor);

/// The value that changes no result, as a multiple of 1 in arithmetic that saturates.
double identity_of(DType type, Op op);
void fill_with_identity(Bytes to, DType type, Op op);

/// Overwrites each float or double that is not finite with the one at its place in `others`.
void replace_non_finite(Bytes values, ConstBytes others, DType type);

}  // namespace hvd::detail
