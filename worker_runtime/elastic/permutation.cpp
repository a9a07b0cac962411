#include "worker_runtime/elastic/permutation.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace hvd::detail {
namespace {

constexpr int kFeistelRounds = 8;

/// SplitMix64's output function.
std::uint64_t scramble(std::uint64_t word) {
  word += 0x9e3779b97f4a7c15;
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
  word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
  return word ^ (word >> 31);
}

}  // namespace

/// A Feistel network permutes the numbers of an even count of bits. Applied again until the result is in range, it
/// permutes that range.
std::uint64_t shuffled(std::uint64_t index, std::uint64_t count, std::uint64_t seed, std::uint64_t epoch) {
  const int half_bits = std::max((static_cast<int>(std::bit_width(count - 1)) + 1) / 2, 2);
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  const std::uint64_t key = scramble(scramble(seed) + epoch);
  do {
    std::uint64_t left = index >> half_bits;
    std::uint64_t right = index & mask;
    for (std::uint64_t round = 0; round < kFeistelRounds; ++round) {
      left = std::exchange(right, left ^ (scramble(key ^ (right * kFeistelRounds + round)) & mask));
    }
    index = left << half_bits | right;
  } while (index >= count);
  return index;
}

}  // namespace hvd::detail
