// The NH hash, with a key that changes from word to word, and the words themselves added so that a zero factor hides
// nothing. It shares one pass over the memory with the copy, which a library's hash would follow with a second.
#include "python/binding/hashed_copy.hpp"

#include <cstring>
#include <initializer_list>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace hvd::python {
namespace {

constexpr std::uint64_t kKeyStep = 0x9e3779b97f4a7c15;
constexpr std::size_t kWord = sizeof(std::uint64_t);

#ifdef __x86_64__
using Words = std::uint64_t __attribute__((vector_size(32)));
using Halves = int __attribute__((vector_size(32)));

/// Past the cache, as memcpy does only for a single large block. `size` is a multiple of the alignment.
[[gnu::target("avx2")]] std::uint64_t stream_and_hash(std::byte* to, const std::byte* from, std::size_t size) {
  constexpr std::size_t kPrefetchBytes = 2048;
  Words sums = {};
  Words keys = Words{1, 2, 3, 4} * kKeyStep;
  for (std::size_t line = 0; line < size; line += kPieceAlignment) {
    if (line + kPrefetchBytes < size) __builtin_prefetch(from + line + kPrefetchBytes, 0, 2);
    for (const std::size_t done : {line, line + sizeof(Words)}) {
      Words words;
      std::memcpy(&words, from + done, sizeof words);
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to + done), reinterpret_cast<__m256i>(words));
      const Words keyed = words ^ keys;
      const auto products =
          __builtin_ia32_pmuludq256(reinterpret_cast<Halves>(keyed), reinterpret_cast<Halves>(keyed >> 32));
      sums += words + reinterpret_cast<Words>(products);
      keys += 4 * kKeyStep;
    }
  }
  _mm_sfence();
  return sums[0] + sums[1] + sums[2] + sums[3];
}
#endif

}  // namespace

std::uint64_t copy_and_hash(std::byte* to, const std::byte* from, std::size_t size) {
  const std::size_t padded = (size + kPieceAlignment - 1) / kPieceAlignment * kPieceAlignment;
  std::uint64_t hash = size * kKeyStep;
  std::size_t done = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    done = size / kPieceAlignment * kPieceAlignment;
    hash += stream_and_hash(to, from, done);
  }
#endif
  if (done == padded) return hash;
  std::memcpy(to + done, from + done, size - done);
  std::memset(to + size, 0, padded - size);
  for (; done < padded; done += kWord) {
    std::uint64_t word = 0;
    std::memcpy(&word, to + done, kWord);
    const std::uint64_t keyed = word ^ (done / kWord + 1) * kKeyStep;
    hash += word + (keyed & UINT32_MAX) * (keyed >> 32);
  }
  return hash;
}

}  // namespace hvd::python
