// hvdrun.resume's commits: pieces of memory, which are compared among the ranks while they are copied.
#pragma once

#include <hvd/hvd.hpp>

namespace hvd::python {

/// Addresses and sizes in host memory.
using Pieces = std::vector<std::pair<std::uintptr_t, std::size_t>>;

struct PartedState {
  Pieces tables;  ///< What the shared part and the rank's own begin with.
  Pieces pieces;
  std::vector<bool> is_shared;  ///< By piece.
};

/// Whether a change of the ranks is due, or nothing if the state was not saved; and which pieces all ranks have.
using SaveResult = std::pair<std::optional<bool>, std::vector<bool>>;

/// On every rank. It saves only if every rank has expected the right pieces to be shared.
SaveResult save_parts(Communicator& world, elastic::Commits& commits, const PartedState& state, bool is_adopting);

}  // namespace hvd::python
