// The messages of a negotiation round, to and from rank 0. A rank can leave in the middle of a round that its peers
// have entered on the strength of its ready bits, so every wait here can be interrupted, as MPI's collectives cannot.
#pragma once

#include <string>
#include <vector>

#include "worker_runtime/cpu/hierarchical_collectives.hpp"

namespace hvd::detail {

/// By rank, on rank 0; nothing elsewhere.
std::vector<std::string> gather_messages(HierarchicalCollectives& collectives, std::string own);

/// Rank 0's, on every rank.
std::string broadcast_message(HierarchicalCollectives& collectives, std::string message);

}  // namespace hvd::detail
