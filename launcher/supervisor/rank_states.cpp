#include "launcher/supervisor/rank_states.hpp"

#include <algorithm>

namespace hvdrun {

RankStates::RankStates(const Placement& placement)
    : placement_(placement),
      is_running_(placement.rank_count(), true),
      running_(placement.rank_count()),
      is_lost_(placement.host_count()),
      frozen_by_host_(placement.host_count()) {}

void RankStates::rank_ended(int rank) {
  is_running_[rank] = false;
  --running_;
}

std::vector<int> RankStates::host_lost(int host) {
  is_lost_[host] = true;
  std::vector<int> ranks;
  for (int rank = placement_.first_rank(host); rank < placement_.first_rank(host + 1); ++rank) {
    if (!is_running_[rank]) continue;
    ranks.push_back(rank);
    lost_ranks_.push_back(rank);
    rank_ended(rank);
  }
  return ranks;
}

std::vector<int> RankStates::reachable_hosts() const {
  std::vector<int> hosts = placement_.all_hosts();
  std::erase_if(hosts, [this](int host) { return is_lost_[host]; });
  return hosts;
}

std::vector<int> RankStates::frozen_ranks() const {
  std::vector<int> ranks;
  for (const std::vector<int>& own : frozen_by_host_) ranks.insert(ranks.end(), own.begin(), own.end());
  std::ranges::sort(ranks);
  return ranks;
}

}  // namespace hvdrun
