// The scaling of one value, for the CPU's kernels and the GPU's alike.
#pragma once

#include <limits>
#include <type_traits>

namespace hvd::detail {

/// A plain average divides, since multiplying by 1 / divisor would round twice.
template <class T>
constexpr T divided(T value, int divisor) {
  return static_cast<T>(value / static_cast<std::conditional_t<sizeof(T) < sizeof(int), int, T>>(divisor));
}

template <class T>
constexpr T multiplied(T value, double factor, int divisor) {
  if constexpr (std::is_integral_v<T>) {
    constexpr T kMost = std::numeric_limits<T>::max();
    constexpr T kLeast = std::numeric_limits<T>::min();
    const double exact = static_cast<double>(value) * factor / divisor;
    if (exact >= static_cast<double>(kMost)) return kMost;
    return exact <= static_cast<double>(kLeast) ? kLeast : static_cast<T>(exact);
  } else {
    return static_cast<T>(value * (factor / divisor));
  }
}

}  // namespace hvd::detail
