#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <hvd/export.hpp>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace hvd {

/// IEEE half precision. Converting to it rounds to the nearest value, ties to even.
struct HVD_API Float16 {
  Float16() = default;
  explicit Float16(float value);
  explicit operator float() const;

  std::uint16_t bits = 0;
};

/// The upper half of a float, rounded in the same way.
struct HVD_API BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const;

  std::uint16_t bits = 0;
};

enum class Op : std::uint8_t { average, sum, min, max, product, adasum };

/// Floats and doubles are sent and reduced in this dtype, scaled into its range. A tensor whose values are too far
/// apart for that is sent uncompressed. Other dtypes are not affected.
enum class Compression : std::uint8_t { none, fp16, bf16 };

/// Operations with a name match by that name, in any order. Those without one match in the order of the calls.
struct Options {
  std::string name{};
};

/// The result is postscale * op(prescale * x). The sum of an average need not fit the buffer's type. Scaled integers
/// round toward zero, and saturate.
struct ReduceOptions {
  std::string name{};
  Op op = Op::average;
  double prescale = 1;
  double postscale = 1;
  Compression compression = Compression::none;
};

/// What an alltoall brought: every rank's values in rank order, and how many came from each.
template <class T>
struct Received {
  std::vector<T> values;
  std::vector<std::size_t> splits;
};

// clang-format off
enum class DType : std::uint8_t {
  int8, uint8, int16, uint16, int32, uint32, int64, uint64, boolean, float16, bfloat16, float32, float64
};
// clang-format on

namespace detail {

template <class T, class... Candidates>
inline constexpr bool kIsOneOf = (std::is_same_v<T, Candidates> || ...);

}  // namespace detail

/// The types that collectives carry.
template <class T>
concept Element = (std::is_integral_v<T> && sizeof(T) <= 8 && std::is_same_v<T, std::remove_cv_t<T>>) ||
                  detail::kIsOneOf<T, std::byte, Float16, BFloat16, float, double>;

/// An Element that is only read.
template <class T>
concept InputElement = Element<std::remove_const_t<T>>;

template <Element T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (detail::kIsOneOf<T, Float16, BFloat16>) {
    return std::is_same_v<T, Float16> ? DType::float16 : DType::bfloat16;
  } else if constexpr (std::is_floating_point_v<T>) {
    return std::is_same_v<T, float> ? DType::float32 : DType::float64;
  } else {
    return static_cast<DType>(2 * std::countr_zero(sizeof(T)) + (std::is_signed_v<T> ? 0 : 1));
  }
}

}  // namespace hvd
