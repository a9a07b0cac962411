// A worker's last commit, in memory that its agent holds too, so that it outlives the worker.
//
// There are two files, each a header and the state's bytes. A commit is written to the one that is not in use, and
// takes effect with a single store of its stamp: a process that is killed at any point leaves the old commit or the new
// one. The layout is part of the worker protocol.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>

#include "common/memory_file.hpp"

namespace hvd::protocol {

/// Orders commits. The generation comes first, since a host that was away may hold a commit that the job went back on.
struct Stamp {
  int synced_in = -1;  ///< The generation in which the ranks last agreed on the state.
  std::uint64_t commits = 0;

  /// If not, it is only how one rank has set its variables up.
  bool is_agreed() const { return synced_in >= 0; }
  auto operator<=>(const Stamp&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 errs.
};

using StoreFiles = std::array<common::UniqueFd, 2>;

/// These two throw std::system_error.
StoreFiles create_store_files();
std::optional<Stamp> read_stamp(const StoreFiles& files);

/// One process at a time may use the files. Everything throws std::system_error.
class CommitStore : common::NonMovable {
 public:
  explicit CommitStore(StoreFiles files);

  /// Nothing before the first commit.
  std::optional<Stamp> stamp() const;
  std::span<std::byte> committed() const;

  /// Room for the next commit, which publish() makes the committed one.
  std::span<std::byte> draft(std::size_t bytes);
  void publish(Stamp stamp);
  /// Of the committed bytes.
  void restamp(Stamp stamp);

 private:
  struct Header;

  Header& header(std::size_t side) const;
  void map(std::size_t side, std::size_t least_bytes);

  StoreFiles files_;
  std::array<std::optional<common::Mapping>, 2> mappings_;
  std::size_t current_ = 0;
};

}  // namespace hvd::protocol
