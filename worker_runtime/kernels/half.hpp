// One 16-bit float at a time, as its bits. Rounding is to the nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace hvd::detail {

std::uint16_t to_float16(float value);
float from_float16(std::uint16_t bits);

// Inline and without branches, so that loops over them vectorise.
inline std::uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return static_cast<std::uint16_t>((is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
inline float from_bfloat16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

}  // namespace hvd::detail
