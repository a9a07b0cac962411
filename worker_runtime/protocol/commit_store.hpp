// A worker's last commits, in memory that its agent holds too, so that they outlive the worker.
//
// Each of the store's files has a header, a commit's parts, and a description of those. A commit is written to a file
// that holds neither the last commit nor the one that the agent has pinned to read it, and takes effect with a single
// store of its stamp: a process that is killed at any point leaves the old commit or the new one. The third file takes
// no memory until a pin is in the way. The layout is part of the worker protocol.
#pragma once

#include <array>

#include "common/memory_file.hpp"
#include "worker_runtime/protocol/commits.hpp"

namespace hvd::protocol {

inline constexpr std::size_t kStoreFiles = 3;
using StoreFiles = std::array<common::UniqueFd, kStoreFiles>;

// Everything here throws std::system_error. The free functions are safe while a worker uses the files.

StoreFiles create_store_files();
/// Newest first.
std::vector<HeldCommit> read_commits(const StoreFiles& files);
/// Keeps the worker from overwriting this commit, if read_commits() shows it afterwards. It may be yet to come. Each
/// call replaces the last.
void pin_commit(const StoreFiles& files, std::optional<Stamp> stamp);
std::optional<Stamp> pinned_commit(const StoreFiles& files);
/// At most `limit` bytes. Nothing if the store does not have the part, or has lost it meanwhile.
std::optional<std::string> read_part(const StoreFiles& files, const ChunkQuery& query, std::uint64_t limit);

/// The worker's side. One process at a time may use the files.
class CommitStore : common::NonMovable {
 public:
  explicit CommitStore(StoreFiles files);

  const StoreFiles& files() const { return files_; }
  /// Of the last commit; nothing before the first.
  std::optional<Stamp> stamp() const { return stamp_of(current_); }
  /// Its shared part.
  std::span<std::byte> committed() const { return find(stamp().value(), kSharedPart).value(); }
  std::optional<std::span<std::byte>> find(Stamp stamp, int part) const;
  /// Makes this commit the last, if the store has it.
  void go_back_to(Stamp stamp);

  /// Begins the next commit, and gives up the one before the last.
  void begin_draft();
  /// Room for a further part of it, until the next call.
  std::span<std::byte> add_part(int rank, std::size_t bytes);
  /// A part that has been added.
  std::span<std::byte> drafted(int rank) const;
  /// Makes the draft the last commit. No commit in the store may have this stamp.
  void publish(Stamp stamp, int ranks, double work_seconds);
  /// Of the last commit.
  void restamp(Stamp stamp);

 private:
  struct Side {
    std::optional<common::Mapping> mapping;
    HeldCommit contents;
  };

  std::optional<Stamp> stamp_of(std::size_t side) const;
  std::optional<std::span<std::byte>> part_of(std::size_t side, int rank) const;
  bool claim(std::size_t side);
  void map(std::size_t side, std::size_t least_bytes);

  StoreFiles files_;
  std::array<Side, kStoreFiles> sides_;
  std::size_t current_ = 0;
  std::optional<std::size_t> draft_;
};

}  // namespace hvd::protocol
