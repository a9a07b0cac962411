#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "launcher/hosts/host_list.hpp"

namespace hvdrun {

struct RankPlace {
  int host = 0;
  int local_rank = 0;
  int local_size = 0;
  int cross_rank = 0;  ///< The host's position among the hosts that have this local rank.
  int cross_size = 0;

  bool operator==(const RankPlace&) const = default;
};

/// The place of every rank, when the ranks fill the hosts in order.
std::vector<RankPlace> rank_places(std::span<const int> ranks_per_host);

/// The name as listed, and the port if the list gave one.
std::string host_label(const Host& host);
/// Of those with these indices: "host1, host2, host3 and 9 more".
std::string host_labels(std::span<const Host> hosts, std::span<const int> indices);

/// The hosts of a job, and which ranks each runs.
class Placement {
 public:
  /// Takes hosts until there are `ranks` slots; all of them by default. Throws UsageError if there are too few.
  Placement(HostList list, std::optional<int> ranks);

  /// A host's `slots` are those in use.
  const std::vector<Host>& hosts() const { return hosts_; }
  int host_count() const { return static_cast<int>(hosts_.size()); }
  int rank_count() const { return first_ranks_.back(); }
  bool has_rank(int rank) const { return rank >= 0 && rank < rank_count(); }
  int host_of(int rank) const;
  int first_rank(int host) const { return first_ranks_[host]; }
  /// 0, 1, 2, ...
  std::vector<int> all_hosts() const;
  std::vector<int> ranks_per_host() const;

  std::string label(int host) const { return host_label(hosts_[host]); }
  /// "rank 5 on host2".
  std::string rank_label(int rank) const;
  /// Ascending ranks: "rank 1 on host1, ranks 4-7 on host2 and 12 more ranks".
  std::string ranks_label(std::span<const int> ranks) const;
  /// A host's ranks: "4-7".
  std::string rank_range(int host) const;
  std::string labels(std::span<const int> hosts) const { return host_labels(hosts_, hosts); }

 private:
  std::vector<Host> hosts_;
  std::vector<int> first_ranks_;  ///< With the total as a last entry.
};

}  // namespace hvdrun
