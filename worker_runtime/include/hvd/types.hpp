#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>

namespace hvd {

enum class Op : std::uint8_t { average, sum, min, max, product };

struct ReduceOptions {
  std::string name{};  ///< Shown in errors.
  Op op = Op::average;
};

namespace detail {

enum class DataType : std::uint8_t { int8, uint8, int16, uint16, int32, uint32, int64, uint64, float32, float64 };

template <class T>
constexpr DataType data_type() {
  if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DataType::float32 : DataType::float64;
  } else {
    constexpr int kWidthIndex = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : 3;
    return static_cast<DataType>(2 * kWidthIndex + (std::is_signed_v<T> ? 0 : 1));
  }
}

}  // namespace detail

/// The types that collectives carry.
template <class T>
concept Element = std::is_arithmetic_v<T> && sizeof(T) <= 8 && !std::is_same_v<std::remove_const_t<T>, bool>;

}  // namespace hvd
