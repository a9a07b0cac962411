#include "python/binding/parts.hpp"

#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "python/binding/hashed_copy.hpp"

namespace hvd::python {
namespace {

using Numbers = std::vector<std::size_t>;
using Hashes = std::vector<std::uint64_t>;

constexpr auto kMagic = std::bit_cast<std::uint64_t>(std::array{'h', 'v', 'd', '-', 'p', 'y', '-', '1'});

std::size_t padded(std::size_t bytes) { return (bytes + kPieceAlignment - 1) / kPieceAlignment * kPieceAlignment; }

/// Of the pieces with these numbers. `written` gets their hashes, by number.
elastic::Commits::Snapshot part_of(const Pieces& pieces, const Numbers& numbers,
                                   const std::function<void(std::size_t, std::uint64_t)>& written) {
  std::vector<std::uint64_t> table = {kMagic, numbers.size()};
  std::size_t bytes = 0;
  for (const std::size_t number : numbers) {
    table.insert(table.end(), {number, pieces[number].second});
    bytes += padded(pieces[number].second);
  }
  const std::size_t table_bytes = std::span(table).size_bytes();
  return {padded(table_bytes) + bytes, [=](std::span<std::byte> to) {
            const auto append = [&to](const void* from, std::size_t size) {
              return copy_and_hash(std::exchange(to, to.subspan(padded(size))).data(),
                                   static_cast<const std::byte*>(from), size);
            };
            append(table.data(), table_bytes);
            for (const std::size_t number : numbers)
              written(number, append(std::bit_cast<const void*>(pieces[number].first), pieces[number].second));
          }};
}

struct Mispredicted {};

}  // namespace

elastic::Commits::Snapshot snapshot_of(const Pieces& pieces) {
  Numbers all(pieces.size());
  std::iota(all.begin(), all.end(), 0);
  return part_of(pieces, all, [](std::size_t, std::uint64_t) {});
}

bool PartedCommits::compare(Communicator& world, const Hashes& hashes) {
  const std::vector<bool> expected = is_shared_;
  for (std::size_t compared = expected.size(); true;) {
    // The least of a value and the least of its complement say whether all ranks have the same.
    std::vector<std::int64_t> least = {std::ssize(hashes)};
    for (std::size_t number = 0; number < compared; ++number) {
      const auto hash = static_cast<std::int64_t>(number < hashes.size() ? hashes[number] : 0);
      least.insert(least.end(), {hash, ~hash});
    }
    world.allreduce(std::span(least), {.name = "hvd.resume.hashes", .op = Op::min});
    if (std::exchange(compared, least[0]) != static_cast<std::size_t>(least[0])) continue;
    is_shared_.resize(compared);
    for (std::size_t number = 0; number < compared; ++number)
      is_shared_[number] = least[1 + 2 * number] == ~least[2 + 2 * number];
    return is_shared_ == expected;
  }
}

bool PartedCommits::save(Communicator& world, elastic::Commits& commits, const Pieces& pieces, bool is_adopting) {
  Hashes hashes(pieces.size());
  const auto written = [&hashes](std::size_t number, std::uint64_t hash) { hashes[number] = hash; };
  while (true) {
    Numbers shared_numbers;
    Numbers own_numbers;
    for (std::size_t number = 0; number < pieces.size(); ++number)
      (number < is_shared_.size() && is_shared_[number] ? shared_numbers : own_numbers).push_back(number);
    const elastic::Commits::Snapshot shared = part_of(pieces, shared_numbers, written);
    elastic::Commits::Snapshot own = part_of(pieces, own_numbers, written);
    own.write = [&, write = own.write](std::span<std::byte> to) {
      write(to);
      if (!compare(world, hashes)) throw Mispredicted();
    };
    try {
      if (!is_adopting) return commits.commit(shared, own);
      commits.adopt(shared, own);
      return false;
    } catch (const Mispredicted&) {
      continue;
    }
  }
}

}  // namespace hvd::python
