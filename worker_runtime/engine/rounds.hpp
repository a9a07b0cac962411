#pragma once

#include <vector>

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/negotiation/negotiation.hpp"

namespace hvd::detail {

struct RoundResult {
  std::vector<Agreed> agreed;
  std::vector<int> leavers;
  Negotiation::Count count;
};

/// Moves the bytes of one round of negotiation. Blocks until every rank has come to it.
RoundResult hold_round(Negotiation& negotiation, Collectives& ranks, int rank, int size);

}  // namespace hvd::detail
