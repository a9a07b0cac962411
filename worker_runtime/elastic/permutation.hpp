#pragma once

#include <cstdint>

namespace hvd::detail {

/// The number at `index` in a shuffle of 0 to count - 1. It takes no memory, and is the same on every platform.
std::uint64_t shuffled(std::uint64_t index, std::uint64_t count, std::uint64_t seed, std::uint64_t epoch);

}  // namespace hvd::detail
