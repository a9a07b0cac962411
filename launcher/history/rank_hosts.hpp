#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Where a generation's ranks are, as its `launch` event says. The ranks fill the hosts in order.
class RankHosts {
 public:
  RankHosts() = default;
  /// A count of slots for each name.
  RankHosts(std::vector<std::string> names, const std::vector<int>& slots) : names_(std::move(names)) {
    for (const int count : slots) first_ranks_.push_back(first_ranks_.back() + count);
  }

  const std::vector<std::string>& names() const { return names_; }
  int host_count() const { return static_cast<int>(names_.size()); }
  int rank_count() const { return first_ranks_.back(); }
  bool has_rank(int rank) const { return rank >= 0 && rank < rank_count(); }
  /// Also for one past the last host.
  int first_rank(int host) const { return first_ranks_.at(host); }
  int host_of(int rank) const {
    return static_cast<int>(std::ranges::upper_bound(first_ranks_, rank) - first_ranks_.begin()) - 1;
  }
  const std::string& name_of(int rank) const { return names_.at(host_of(rank)); }

  bool operator==(const RankHosts&) const = default;

 private:
  std::vector<std::string> names_;
  std::vector<int> first_ranks_ = {0};
};

}  // namespace hvdrun
