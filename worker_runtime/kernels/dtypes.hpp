#pragma once

#include <array>
#include <cstddef>
#include <hvd/types.hpp>
#include <string_view>

#include "worker_runtime/kernels/bytes.hpp"

namespace hvd::detail {

inline constexpr std::size_t kDTypes = static_cast<std::size_t>(DType::float64) + 1;

inline constexpr std::array<std::uint8_t, kDTypes> kDTypeSizes = {1, 1, 2, 2, 4, 4, 8, 8, 1, 2, 2, 4, 8};
constexpr std::size_t size_of(DType type) { return kDTypeSizes.at(static_cast<std::size_t>(type)); }

constexpr std::string_view name_of(DType type) {
  constexpr std::array<std::string_view, kDTypes> kNames = {"int8",     "uint8",   "int16",  "uint16", "int32",
                                                            "uint32",   "int64",   "uint64", "bool",   "float16",
                                                            "bfloat16", "float32", "float64"};
  return kNames.at(static_cast<std::size_t>(type));
}

constexpr std::string_view name_of(Op op) {
  constexpr std::array<std::string_view, 6> kNames = {"average", "sum", "min", "max", "product", "adasum"};
  return kNames.at(static_cast<std::size_t>(op));
}

/// The ops that have a kernel: sum, min, max and product.
inline constexpr std::size_t kReduceOps = 4;
constexpr std::size_t reduce_index(Op op) { return static_cast<std::size_t>(op) - static_cast<std::size_t>(Op::sum); }

constexpr bool is_floating(DType type) { return type >= DType::float16; }

}  // namespace hvd::detail
