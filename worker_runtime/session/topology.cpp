#include "worker_runtime/session/topology.hpp"

#include <algorithm>
#include <map>

namespace hvd::detail {

Topology::Topology(const std::vector<int>& host_ids, int own_rank)
    : rank(own_rank), size(static_cast<int>(host_ids.size())), min_local_size(size) {
  std::map<int, int> index_of;
  for (int member = 0; member < size; ++member) {
    const auto [entry, is_new] = index_of.try_emplace(host_ids[member], host_count());
    if (is_new) ranks_by_host.emplace_back();
    if (member == rank) {
      host = entry->second;
      local_rank = static_cast<int>(local_ranks().size());
    }
    ranks_by_host[entry->second].push_back(member);
  }
  for (const std::vector<int>& ranks : ranks_by_host) {
    min_local_size = std::min(min_local_size, static_cast<int>(ranks.size()));
    host_order.insert(host_order.end(), ranks.begin(), ranks.end());
  }
  const std::vector<int> across = cross_ranks();
  cross_rank = static_cast<int>(std::find(across.begin(), across.end(), rank) - across.begin());
  cross_size = static_cast<int>(across.size());
}

std::vector<int> Topology::cross_ranks() const {
  std::vector<int> across;
  for (const std::vector<int>& ranks : ranks_by_host) {
    if (local_rank < std::ssize(ranks)) across.push_back(ranks[local_rank]);
  }
  return across;
}

}  // namespace hvd::detail
