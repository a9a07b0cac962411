#pragma once

#include <cstdint>
#include <hvd/types.hpp>

namespace hvd::detail {

/// A byte for each biased exponent of a double. It must be cleared first. Threads can mark it without atomics.
inline constexpr std::size_t kExponentTableBytes = 2048;

/// The width of the kernel's loads and stores, where both addresses are multiples of it.
inline constexpr std::size_t kTransferAlignment = 16;

constexpr std::size_t aligned_for_transfer(std::size_t bytes) {
  return (bytes + kTransferAlignment - 1) / kTransferAlignment * kTransferAlignment;
}

/// Work on values within a GPU, which may be in place.
struct Transfer {
  enum class Action : std::uint8_t {
    convert,  ///< As convert() does. It scales as scale() does, in the wider of the two types.
    widen,    ///< From integers of `from_type` to their IntegerSum, as pack() does.
    narrow,   ///< From such sums to `to_type`, as unpack() does.
    fill,     ///< With `factor`, saturated. It reads nothing.
    measure   ///< Marks the exponents of the smallest and largest values that are not zero, in the table `to`.
  };

  const void* from = nullptr;
  void* to = nullptr;
  std::uint64_t count = 0;
  double factor = 1;
  int divisor = 1;
  DType from_type = DType::uint8;
  DType to_type = DType::uint8;
  Action action = Action::convert;
};

}  // namespace hvd::detail
