#pragma once

#include <vector>

namespace hvd::detail {

/// How a group's ranks lie on hosts, as one rank sees it. A host's ranks need not be adjacent.
struct Topology {
  /// `host_ids` has, by rank, any number that the ranks of one host share.
  Topology(const std::vector<int>& host_ids, int own_rank);

  const std::vector<int>& local_ranks() const { return ranks_by_host[host]; }
  /// The ranks with this local rank, host by host.
  std::vector<int> cross_ranks() const;
  int host_count() const { return static_cast<int>(ranks_by_host.size()); }

  int rank;
  int size;
  int host = 0;
  int local_rank = 0;
  int cross_rank = 0;
  int cross_size = 0;
  int min_local_size = 0;
  std::vector<std::vector<int>> ranks_by_host;  ///< Hosts in the order of their first ranks.
  std::vector<int> host_order;                  ///< The same, in one row.
};

}  // namespace hvd::detail
