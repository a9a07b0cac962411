#pragma once

#include <vector>

#include "launcher/hosts/placement.hpp"

namespace hvdrun {

/// Which ranks of a generation still run, which are stopped by a signal, and which hosts have been lost.
class RankStates {
 public:
  explicit RankStates(const Placement& placement);

  bool is_running(int rank) const { return is_running_[rank]; }
  bool any_running() const { return running_ > 0; }
  void rank_ended(int rank);

  bool is_lost(int host) const { return is_lost_[host]; }
  /// Returns its ranks that were running.
  std::vector<int> host_lost(int host);
  /// They went with their hosts, so they may still run.
  const std::vector<int>& lost_ranks() const { return lost_ranks_; }
  std::vector<int> reachable_hosts() const;

  void set_frozen(int host, std::vector<int> ranks) { frozen_by_host_[host] = std::move(ranks); }
  /// Ascending.
  std::vector<int> frozen_ranks() const;

 private:
  const Placement& placement_;
  std::vector<bool> is_running_;
  int running_;
  std::vector<bool> is_lost_;
  std::vector<int> lost_ranks_;
  std::vector<std::vector<int>> frozen_by_host_;
};

}  // namespace hvdrun
