#include "launcher/hosts/placement.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"

namespace hvdrun {

std::vector<RankPlace> rank_places(std::span<const int> ranks_per_host) {
  std::vector<RankPlace> places;
  std::vector<int> hosts_with_local_rank;
  for (int host = 0; host < std::ssize(ranks_per_host); ++host) {
    const int count = ranks_per_host[host];
    if (count > std::ssize(hosts_with_local_rank)) hosts_with_local_rank.resize(count);
    for (int local = 0; local < count; ++local) {
      places.push_back({host, local, count, hosts_with_local_rank[local]});
      ++hosts_with_local_rank[local];
    }
  }
  for (RankPlace& place : places) place.cross_size = hosts_with_local_rank[place.local_rank];
  return places;
}

std::string host_label(const Host& host) {
  return host.port ? fmt::format("{} (port {})", host.name, *host.port) : host.name;
}

std::string host_labels(std::span<const Host> hosts, std::span<const int> indices) {
  constexpr std::size_t kShown = 8;
  std::vector<std::string> names;
  for (const int index : indices.first(std::min(indices.size(), kShown))) names.push_back(host_label(hosts[index]));
  return join(names, ", ") + (indices.size() > kShown ? fmt::format(" and {} more", indices.size() - kShown) : "");
}

Placement::Placement(HostList list, std::optional<int> ranks) : hosts_(std::move(list.hosts)), first_ranks_{0} {
  std::int64_t slots = 0;
  for (const Host& host : hosts_) slots += host.slots;
  if (ranks && *ranks > slots) {
    throw UsageError(fmt::format(
        "-np asks for {} ranks, but {} has only {}. Lower -np, or add hosts or slots.{}", *ranks, list.origin,
        counted(slots, "slot"),
        list.has_bare_names ? "\nA name without a count has one slot (or --slots-per-host), not one for each core as "
                              "with Open MPI: write NAME:SLOTS."
                            : ""));
  }
  if (!ranks && slots > kMaxRanks) {
    throw UsageError(fmt::format("{} has {} slots, more than the limit of {} ranks. Choose fewer with -np", list.origin,
                                 slots, kMaxRanks));
  }
  const int wanted = ranks.value_or(static_cast<int>(slots));
  for (auto host = hosts_.begin(); rank_count() < wanted; ++host) {
    host->slots = std::min(host->slots, wanted - rank_count());
    first_ranks_.push_back(rank_count() + host->slots);
  }
  hosts_.resize(first_ranks_.size() - 1);
}

int Placement::host_of(int rank) const {
  return static_cast<int>(std::upper_bound(first_ranks_.begin(), first_ranks_.end(), rank) - first_ranks_.begin()) - 1;
}

std::vector<int> Placement::all_hosts() const {
  std::vector<int> indices(hosts_.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

std::vector<int> Placement::ranks_per_host() const {
  std::vector<int> counts;
  counts.reserve(hosts_.size());
  for (const Host& host : hosts_) counts.push_back(host.slots);
  return counts;
}

std::string Placement::rank_label(int rank) const { return fmt::format("rank {} on {}", rank, label(host_of(rank))); }

std::string Placement::ranks_label(std::span<const int> ranks) const {
  constexpr std::size_t kHostsShown = 8;
  std::vector<std::string> parts;
  while (!ranks.empty() && parts.size() < kHostsShown) {
    const int host = host_of(ranks.front());
    const std::span<const int> own(ranks.begin(), std::lower_bound(ranks.begin(), ranks.end(), first_ranks_[host + 1]));
    parts.push_back(fmt::format("rank{} {} on {}", own.size() == 1 ? "" : "s", number_ranges(own), label(host)));
    ranks = ranks.subspan(own.size());
  }
  return join(parts, ", ") + (ranks.empty() ? "" : " and " + counted(ranks.size(), "more rank"));
}

std::string Placement::rank_range(int host) const {
  const int first = first_ranks_[host];
  return hosts_[host].slots == 1 ? std::to_string(first) : fmt::format("{}-{}", first, first_ranks_[host + 1] - 1);
}

}  // namespace hvdrun
