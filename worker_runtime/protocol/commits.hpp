// What workers, agents and the driver say about commits. Any change here raises both protocol versions.
//
// A commit has a part that all ranks share, and may have one more for each rank. It is complete if all can be had.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace hvd::protocol {

/// Orders commits. The generation comes first, since a host that was away may hold a commit that the job went back on.
struct Stamp {
  /// In place of a generation. Such a stamp is never in a store.
  static constexpr int kInCheckpoint = -2;

  int synced_in = -1;         ///< The generation in which the ranks last agreed on the state.
  std::uint64_t commits = 0;  ///< The program's initial state is the first. The count goes on from a checkpoint's.

  /// If not, it is only how one rank has set its variables up.
  bool is_agreed() const { return synced_in >= 0; }
  auto operator<=>(const Stamp&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 errs.
};

inline constexpr int kSharedPart = -1;

struct Part {
  int rank = kSharedPart;
  std::uint64_t bytes = 0;
};

/// A commit, and those of its parts that somebody has.
struct HeldCommit {
  Stamp stamp;
  int ranks = 0;            ///< How many have a part of their own: all or none.
  double work_seconds = 0;  ///< This job's time between the commits that have led to this one.
  std::vector<Part> parts;

  bool is_complete() const { return std::ssize(parts) == ranks + 1; }
  /// Nothing if it is not among the parts.
  std::optional<std::size_t> index_of(int rank) const;
};

struct CommitChoice {
  HeldCommit commit;         ///< With all parts that anybody has, ascending.
  std::vector<int> holders;  ///< For each of those, the first who has it.
};

/// The newest complete commit, of the newest and the one before it. Every rank keeps that one until all have the next,
/// so an older one comes from a host that was away. If neither is complete, the newest.
std::optional<CommitChoice> choose_commit(std::span<const std::vector<HeldCommit>> by_holder);

/// Asks the driver for a better commit than the ranks have: on a host without ranks, or in a checkpoint.
struct CommitQuery {
  int worker = 0;
  std::optional<HeldCommit> of_ranks;  ///< Their choice, if that is agreed.
  bool is_newest = false;              ///< They have seen no sign of a later one.
};

struct CommitAnswer {
  int worker = 0;
  std::optional<HeldCommit> better;
  std::string error;
};

inline constexpr std::uint64_t kChunkBytes = 256 << 10;
/// How many a reader asks for ahead. A keepalive waits behind no more than these.
inline constexpr std::uint64_t kChunksInFlight = 8;

/// For kChunkBytes of a part, or its rest. Each link answers these in their order.
struct ChunkQuery {
  int worker = 0;  ///< That asks, if one does.
  Stamp stamp;
  int part = kSharedPart;
  std::uint64_t offset = 0;
};

struct Chunk {
  ChunkQuery query;
  std::string bytes;
  std::string error;
};

}  // namespace hvd::protocol
