#include "python/binding/hashed_copy.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "tests/unit/catch.hpp"

namespace hvd::python {
namespace {

struct alignas(kPieceAlignment) Destination {
  std::uint64_t hash_of(std::span<const std::byte> from, bool may_use_avx2 = true) {
    return copy_and_hash(bytes.data(), from.data(), from.size(), may_use_avx2);
  }

  std::array<std::byte, 16384> bytes{};
};

TEST_CASE("hashed copy: every CPU gives the same bytes and hash") {
  std::vector<std::byte> source(10001);
  for (std::size_t index = 0; index < source.size(); ++index) source[index] = static_cast<std::byte>(index % 251 + 1);
  const std::size_t size = GENERATE(0, 1, 63, 64, 65, 4096, 4100, 10000);
  const auto from = std::span(source).subspan(1, size);
  Destination fast;
  Destination plain;
  std::ranges::fill(std::span(fast.bytes).first((size + 63) / 64 * 64), std::byte{7});
  CHECK(fast.hash_of(from) == plain.hash_of(from, false));
  CHECK((fast.bytes == plain.bytes && std::ranges::equal(from, std::span(fast.bytes).first(size))));
}

TEST_CASE("hashed copy: small integers in other places give other hashes") {
  Destination to;
  std::set<std::uint64_t> hashes;
  std::size_t count = 0;
  const auto add_permutations = [&](std::vector<std::int64_t> values) {
    do {
      hashes.insert(to.hash_of(std::as_bytes(std::span(values))));
      ++count;
    } while (std::ranges::next_permutation(values).found);
  };
  add_permutations({0, 1, 2, 3, 4, 5, 6});
  add_permutations({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1});
  std::vector<std::int64_t> one_hot(1100);
  one_hot.back() = 1;
  add_permutations(one_hot);
  CHECK(hashes.size() == count);
}

}  // namespace
}  // namespace hvd::python
