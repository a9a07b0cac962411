// Writes a Python state's pieces of memory to a commit, in the format that _packing.py reads.
#pragma once

#include <hvd/hvd.hpp>

namespace hvd::python {

/// Addresses and sizes in host memory. An interrupted call may still read them.
using Pieces = std::vector<std::pair<std::uintptr_t, std::size_t>>;

elastic::Commits::Snapshot snapshot_of(const Pieces& pieces);

/// hvdrun.resume's commits. The pieces that are the same on all ranks go to the shared part, and the others to the
/// rank's own. It expects those that were the same last time, compares them while it copies, and begins again if that
/// was wrong.
class PartedCommits {
 public:
  /// On every rank. Returns whether a change of the ranks is due.
  bool save(Communicator& world, elastic::Commits& commits, const Pieces& pieces, bool is_adopting);

 private:
  /// Updates `is_shared_`, and returns whether it was right.
  bool compare(Communicator& world, const std::vector<std::uint64_t>& hashes);

  std::vector<bool> is_shared_;  ///< For the pieces that every rank had last time. It is the same on all ranks.
};

}  // namespace hvd::python
