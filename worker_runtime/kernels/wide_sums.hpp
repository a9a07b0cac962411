// One value to a type in which a sum over all ranks cannot overflow, and back, for the CPU and the GPU alike.
#pragma once

#include "worker_runtime/kernels/scaling.hpp"

namespace hvd::detail {

/// For 64-bit values, which have no wider type. The two parts are summed as numbers of their own.
template <class Part>
struct Split {
  Part high;
  Part low;
};

inline constexpr std::int64_t kHighIntegerUnit = std::int64_t{1} << 32;
inline constexpr double kHighDoubleUnit = 0x1p64;

template <class T>
using IntegerSum = std::conditional_t<sizeof(T) == 1, std::int32_t,
                                      std::conditional_t<sizeof(T) == 8, Split<std::int64_t>, std::int64_t>>;

/// The factor is applied in T.
template <class T>
constexpr IntegerSum<T> widened_integer(T value, double factor) {
  const T scaled = factor == 1 ? value : multiplied(value, factor, 1);
  if constexpr (sizeof(T) == 8) {
    constexpr auto kUnit = static_cast<T>(kHighIntegerUnit);
    return {static_cast<std::int64_t>(scaled / kUnit), static_cast<std::int64_t>(scaled % kUnit)};
  } else {
    return scaled;
  }
}

/// `sum` is of `divisor` values.
template <class T, class Sum>
constexpr T narrowed_integer(Sum sum, double factor, int divisor) {
  if constexpr (std::is_class_v<Sum>) {
    return narrowed_integer<T>(Int128{sum.high} * kHighIntegerUnit + sum.low, factor, divisor);
  } else {
    return factor == 1 ? static_cast<T>(sum / divisor) : multiplied_integer<T>(sum, factor, divisor);
  }
}

/// Only a huge value is scaled down, so none loses a bit.
constexpr Split<double> widened_double(double value) {
  if (value > -0x1p960 && value < 0x1p960) return {0, value};
  return {value / kHighDoubleUnit, 0};
}

constexpr double narrowed_double(Split<double> sum, double factor, int divisor) {
  if (sum.high == 0) return sum.low / divisor * factor;
  return (sum.high + sum.low / kHighDoubleUnit) / divisor * factor * kHighDoubleUnit;
}

}  // namespace hvd::detail
