// The NH hash over each block, with pseudo-random keys, and the words themselves added so that a zero factor hides
// nothing. It shares one pass over the memory with the copy, which a library's hash would follow with a second.
#include "python/binding/hashed_copy.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace hvd::python {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr std::size_t kBlockBytes = 4096;

/// SplitMix64's.
constexpr std::uint64_t scrambled(std::uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

constexpr auto kKeys = [] {
  std::array<std::uint64_t, kBlockBytes / kWord> keys{};
  for (std::size_t index = 0; index < keys.size(); ++index) keys.at(index) = scrambled(index);
  return keys;
}();

/// Of the words of a block from `begin` to `end`.
std::uint64_t sum_of(const std::byte* block, std::size_t begin, std::size_t end) {
  std::uint64_t sum = 0;
  for (std::size_t offset = begin; offset < end; offset += kWord) {
    std::uint64_t word = 0;
    std::memcpy(&word, block + offset, kWord);
    const std::uint64_t keyed = word ^ kKeys[offset / kWord];
    sum += word + (keyed & UINT32_MAX) * (keyed >> 32);
  }
  return sum;
}

#ifdef __x86_64__
using Words = std::uint64_t __attribute__((vector_size(32)));
using Halves = int __attribute__((vector_size(32)));

/// The same sum. It copies past the cache, as memcpy does only for a single large block.
[[gnu::target("avx2")]] std::uint64_t stream_and_sum(std::byte* to, const std::byte* from, std::size_t size,
                                                     std::size_t prefetch_distance) {
  Words sums = {};
  for (std::size_t offset = 0; offset < size; offset += sizeof(Words)) {
    __builtin_prefetch(from + offset + prefetch_distance, 0, 2);
    Words words;
    Words keyed;
    std::memcpy(&words, from + offset, sizeof words);
    std::memcpy(&keyed, &kKeys[offset / kWord], sizeof keyed);
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + offset), reinterpret_cast<__m256i>(words));
    keyed ^= words;
    sums += words + reinterpret_cast<Words>(__builtin_ia32_pmuludq256(reinterpret_cast<Halves>(keyed),
                                                                      reinterpret_cast<Halves>(keyed >> 32)));
  }
  return sums[0] + sums[1] + sums[2] + sums[3];
}
#endif

}  // namespace

std::uint64_t copy_and_hash(std::byte* to, const std::byte* from, std::size_t size,
                            [[maybe_unused]] bool may_use_avx2) {
  std::uint64_t hash = size;
  for (std::size_t start = 0; start < size; start += kBlockBytes) {
    const std::size_t length = std::min(kBlockBytes, size - start);
    std::size_t done = 0;
    std::uint64_t sum = 0;
#ifdef __x86_64__
    if (may_use_avx2 && __builtin_cpu_supports("avx2")) {
      done = length / kPieceAlignment * kPieceAlignment;
      sum = stream_and_sum(to + start, from + start, done, std::min(kBlockBytes / 2, size - start - length));
    }
#endif
    if (done < length) {
      const std::size_t padded = (length + kPieceAlignment - 1) / kPieceAlignment * kPieceAlignment;
      std::memcpy(to + start + done, from + start + done, length - done);
      std::memset(to + start + length, 0, padded - length);
      sum += sum_of(to + start, done, padded);
    }
    hash = scrambled(hash) ^ sum;
  }
#ifdef __x86_64__
  _mm_sfence();
#endif
  return hash;
}

}  // namespace hvd::python
