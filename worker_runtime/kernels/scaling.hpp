// The scaling of one value, for the CPU's kernels and the GPU's alike.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace hvd::detail {

using Int128 = __int128_t;

/// A plain average divides, since multiplying by 1 / divisor would round twice.
template <class T>
constexpr T divided(T value, int divisor) {
  return static_cast<T>(value / static_cast<std::conditional_t<sizeof(T) < sizeof(int), int, T>>(divisor));
}

/// value * factor / divisor, rounded toward zero, for a value that a double would round. value / divisor must fit 64
/// bits. A result that is too large for them may come out as another such.
constexpr Int128 exact_product(Int128 value, double factor, int divisor) {
  constexpr int kFractionBits = 52;
  constexpr std::uint64_t kLeadingBit = std::uint64_t{1} << kFractionBits;
  const auto bits = std::bit_cast<std::uint64_t>(factor);
  const Int128 significand = Int128{bits % kLeadingBit} + kLeadingBit;
  const int exponent = static_cast<int>(bits >> kFractionBits & 0x7ff) - 1023;
  const Int128 product = value / divisor * significand + value % divisor * significand / divisor;
  const Int128 result = product / (Int128{1} << std::clamp(kFractionBits - exponent, 0, 126));
  return factor < 0 ? -result : result;
}

template <class T, class Number>
constexpr T saturated(Number value) {
  constexpr T kMax = std::numeric_limits<T>::max();
  constexpr T kMin = std::numeric_limits<T>::min();
  if (value >= static_cast<Number>(kMax)) return kMax;
  return value <= static_cast<Number>(kMin) ? kMin : static_cast<T>(value);
}

/// value * factor / divisor as a T. It rounds toward zero, and saturates.
template <class T, class Integer>
constexpr T multiplied_integer(Integer value, double factor, int divisor) {
  const auto rounded = static_cast<double>(value);
  if constexpr (sizeof(Integer) > sizeof(std::int32_t)) {
    if (rounded >= 0x1p53 || rounded <= -0x1p53) return saturated<T>(exact_product(value, factor, divisor));
  }
  return saturated<T>(rounded * factor / divisor);
}

template <class T>
constexpr T multiplied(T value, double factor, int divisor) {
  if constexpr (std::is_integral_v<T>) {
    return multiplied_integer<T>(value, factor, divisor);
  } else if constexpr (std::is_same_v<T, double>) {
    // So a factor that is a power of two, as compression's, adds no rounding.
    return value / divisor * factor;
  } else {
    return static_cast<T>(value * (factor / divisor));
  }
}

}  // namespace hvd::detail
