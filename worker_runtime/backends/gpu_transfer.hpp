#pragma once

#include <cstdint>
#include <hvd/types.hpp>

namespace hvd::detail {

/// A copy within a GPU, which may be in place. It converts as convert() does, and scales as scale() does, in the wider
/// of the two types.
struct Transfer {
  const void* from = nullptr;
  void* to = nullptr;
  std::uint64_t count = 0;
  double factor = 1;
  int divisor = 1;
  DataType from_type = DataType::uint8;
  DataType to_type = DataType::uint8;
};

}  // namespace hvd::detail
