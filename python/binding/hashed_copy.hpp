#pragma once

#include <cstddef>
#include <cstdint>

namespace hvd::python {

inline constexpr std::size_t kPieceAlignment = 64;

/// Copies to an address with that alignment, and fills up with zeros to the next one. Returns a hash of the bytes,
/// which is the same on every CPU. It tells apart replicas that have drifted, and is not meant to withstand an
/// attacker.
std::uint64_t copy_and_hash(std::byte* to, const std::byte* from, std::size_t size, bool may_use_avx2 = true);

}  // namespace hvd::python
