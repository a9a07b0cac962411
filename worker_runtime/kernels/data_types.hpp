#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <hvd/types.hpp>
#include <span>
#include <string_view>

namespace hvd::detail {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

inline constexpr std::size_t kDataTypes = static_cast<std::size_t>(DataType::float64) + 1;

constexpr std::size_t size_of(DataType type) {
  constexpr std::array<std::size_t, kDataTypes> kSizes = {1, 1, 2, 2, 4, 4, 8, 8, 1, 2, 2, 4, 8};
  return kSizes.at(static_cast<std::size_t>(type));
}

constexpr std::string_view name_of(DataType type) {
  constexpr std::array<std::string_view, kDataTypes> kNames = {"int8",     "uint8",   "int16",  "uint16", "int32",
                                                               "uint32",   "int64",   "uint64", "bool",   "float16",
                                                               "bfloat16", "float32", "float64"};
  return kNames.at(static_cast<std::size_t>(type));
}

constexpr std::string_view name_of(Op op) {
  constexpr std::array<std::string_view, 6> kNames = {"average", "sum", "min", "max", "product", "adasum"};
  return kNames.at(static_cast<std::size_t>(op));
}

constexpr bool is_floating(DataType type) { return type >= DataType::float16; }

/// The type in which a buffer travels.
constexpr DataType wire_type(DataType type, Compression compression) {
  if (compression == Compression::none || type < DataType::float32) return type;
  return compression == Compression::fp16 ? DataType::float16 : DataType::bfloat16;
}

/// Part `index` of `parts` nearly equal ones, the larger ones first.
struct Share {
  Share(std::size_t total, std::size_t parts, std::size_t index)
      : first(index * (total / parts) + std::min(index, total % parts)),
        count(total / parts + (index < total % parts ? 1 : 0)) {}

  /// For a total that counted elements of `width` bytes.
  Bytes of(Bytes whole, std::size_t width) const { return whole.subspan(first * width, count * width); }

  std::size_t first;
  std::size_t count;
};

/// memcpy, but fine with empty spans. Copies `from` to the start of `to`.
inline void copy_bytes(Bytes to, ConstBytes from) {
  if (!from.empty()) std::memcpy(to.data(), from.data(), from.size());
}

/// Takes the first `count` bytes off a span.
template <class Byte>
std::span<Byte> take_front(std::span<Byte>& rest, std::size_t count) {
  const std::span<Byte> front = rest.first(count);
  rest = rest.subspan(count);
  return front;
}

}  // namespace hvd::detail
