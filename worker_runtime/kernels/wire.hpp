// The form in which a reduction's values travel and are combined.
//
// An average is a sum that is then divided, and the sum may not fit where the average does. Integers and 16-bit floats
// are therefore summed in a wider type. Floats and doubles hardly ever overflow, so they travel as they are, or
// compressed. A result that is then not finite is computed again, on a wider wire.
#pragma once

#include <optional>

#include "worker_runtime/kernels/data_types.hpp"

namespace hvd::detail {

struct Wire {
  DataType type;
  bool is_split = false;  ///< Each value travels as two of `type`: a Split.

  constexpr std::size_t width() const { return size_of(type) * (is_split ? 2 : 1); }
  constexpr bool is_plain(DataType buffer_type) const { return type == buffer_type && !is_split; }
  constexpr bool compresses(DataType buffer_type) const { return width() < size_of(buffer_type); }
};

/// The wire of the first attempt.
constexpr Wire wire_for(DataType type, Op op, Compression compression) {
  if (type >= DataType::float32) {
    if (compression == Compression::none) return {type};
    return {compression == Compression::fp16 ? DataType::float16 : DataType::bfloat16};
  }
  if (op != Op::average) return {type};
  if (is_floating(type)) return {DataType::float32};
  return {size_of(type) == 1 ? DataType::int32 : DataType::int64, size_of(type) == 8};
}

/// The wire for another attempt, where a result is not finite. Nothing if `wire` cannot be the cause of that.
constexpr std::optional<Wire> wider_wire(DataType type, Op op, Wire wire) {
  if (wire.compresses(type)) return Wire{type};
  const bool can_overflow = op == Op::average && type >= DataType::bfloat16 && !wire.is_split;
  return can_overflow ? std::optional(Wire{DataType::float64, true}) : std::nullopt;
}

/// Puts `values`, each times `factor`, on the wire. `to` has room for them.
void pack(Bytes to, Wire wire, ConstBytes values, DataType type, double factor);
/// Takes reduced values off the wire, each times `factor`, over `divisor`. It may change `from`.
void unpack(Bytes values, DataType type, Bytes from, Wire wire, double factor, int divisor);

/// The value that changes no result, as a multiple of 1 in arithmetic that saturates.
double identity_of(DataType type, Op op);
void fill_with_identity(Bytes to, DataType type, Op op);

/// Overwrites each float or double that is not finite with the one at its place in `others`.
void replace_non_finite(Bytes values, ConstBytes others, DataType type);

}  // namespace hvd::detail
