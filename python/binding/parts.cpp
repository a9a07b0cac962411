#include "python/binding/parts.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

namespace hvd::python {
namespace {

/// The NH hash, with a key that changes from word to word, and the words themselves added so that a zero factor hides
/// nothing. It tells apart replicas that have drifted, and is not meant to withstand an attacker. It shares the pass
/// over the memory with the copy, which no library's hash does.
#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
std::uint64_t
copy_and_hash(std::byte* to, const std::byte* from, std::size_t size) {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  constexpr std::size_t kLanes = 8;
  std::array<std::uint64_t, kLanes> sums{};
  std::array<std::uint64_t, kLanes> keys{};
  for (std::size_t lane = 0; lane < kLanes; ++lane) keys[lane] = (lane + 1) * kOdd;
  std::size_t done = 0;
  for (; done + sizeof sums <= size; done += sizeof sums) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      std::uint64_t word = 0;
      std::memcpy(&word, from + done + lane * sizeof word, sizeof word);
      std::memcpy(to + done + lane * sizeof word, &word, sizeof word);
      const std::uint64_t keyed = word ^ keys[lane];
      sums[lane] += word + (keyed & UINT32_MAX) * (keyed >> 32);
      keys[lane] += kLanes * kOdd;
    }
  }
  std::uint64_t hash = size;
  const auto mix = [&hash](std::uint64_t word) { hash = std::rotl((hash ^ word) * kOdd, 31); };
  for (const std::uint64_t sum : sums) mix(sum);
  for (; done < size; ++done) mix(std::to_integer<std::uint64_t>(to[done] = from[done]));
  return hash;
}

/// Which hashes all ranks have. A rank may have fewer pieces than another.
std::vector<bool> find_equal(Communicator& world, const std::vector<std::int64_t>& hashes) {
  std::int64_t fewest = std::ssize(hashes);
  world.allreduce(std::span(&fewest, 1), {.name = "hvd.resume.pieces", .op = Op::min});
  std::vector<std::int64_t> extremes;
  for (const std::int64_t hash : std::span(hashes).first(fewest)) extremes.insert(extremes.end(), {hash, ~hash});
  world.allreduce(std::span(extremes), {.name = "hvd.resume.hashes", .op = Op::min});
  std::vector<bool> is_equal(hashes.size());
  for (std::int64_t index = 0; index < fewest; ++index)
    is_equal[index] = extremes[2 * index] == ~extremes[2 * index + 1];
  return is_equal;
}

struct Mispredicted {};

}  // namespace

SaveResult save_parts(Communicator& world, elastic::Commits& commits, const PartedState& state, bool is_adopting) {
  std::vector<std::int64_t> hashes(state.pieces.size());
  std::vector<bool> is_equal;
  const auto snapshot_of = [&](bool is_shared) -> elastic::Commits::Snapshot {
    const auto table = state.tables.at(is_shared ? 0 : 1);
    std::size_t bytes = table.second;
    for (std::size_t index = 0; index < hashes.size(); ++index)
      bytes += state.is_shared.at(index) == is_shared ? state.pieces[index].second : 0;
    return {bytes, [&, table, is_shared](std::span<std::byte> to) {
              const auto append = [&to](const Pieces::value_type& piece) {
                std::byte* start = std::exchange(to, to.subspan(piece.second)).data();
                return copy_and_hash(start, std::bit_cast<const std::byte*>(piece.first), piece.second);
              };
              append(table);
              for (std::size_t index = 0; index < hashes.size(); ++index) {
                if (state.is_shared[index] == is_shared)
                  hashes[index] = static_cast<std::int64_t>(append(state.pieces[index]));
              }
              if (is_shared) return;
              is_equal = find_equal(world, hashes);
              bool is_surprised = is_equal != state.is_shared;
              world.allreduce(std::span(&is_surprised, 1), {.name = "hvd.resume.expected", .op = Op::max});
              if (is_surprised) throw Mispredicted();
            }};
  };
  std::optional<bool> is_change_due;
  try {
    if (is_adopting) commits.adopt(snapshot_of(true), snapshot_of(false));
    is_change_due = !is_adopting && commits.commit(snapshot_of(true), snapshot_of(false));
  } catch (const Mispredicted&) {
    is_change_due.reset();
  }
  return {is_change_due, is_equal};
}

}  // namespace hvd::python
