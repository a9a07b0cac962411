#include "launcher/supervisor/rendezvous/fences.hpp"

#include <algorithm>

#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {

std::optional<action::Send> Fences::enter(int host, const wire::FenceEnter& entry) {
  Group& group = groups_[{entry.name, entry.ranks}];
  if (group.hosts.empty()) group.hosts = hosts_of(entry.ranks);
  if (!std::ranges::binary_search(group.hosts, host)) {
    throw protocol::ProtocolError("a fence has no member on the host that entered it");
  }
  const auto open =
      std::ranges::find_if(group.rounds, [host](const Round& round) { return !round.entered.contains(host); });
  Round& round = open != group.rounds.end() ? *open : group.rounds.emplace_back();
  round.entered.insert(host);
  round.data.add(entry.data);
  if (round.entered.size() < group.hosts.size()) return std::nullopt;

  // Every host joins the oldest round that lacks it, so only the oldest can be complete.
  action::Send done{group.hosts, wire::FenceDone{entry.ranks, std::move(round.data).finish(), entry.name}};
  group.rounds.pop_front();
  if (group.rounds.empty()) groups_.erase({entry.name, entry.ranks});
  return done;
}

std::vector<int> Fences::hosts_of(const std::vector<int>& ranks) const {
  if (ranks.empty()) return placement_.all_hosts();
  std::set<int> hosts;
  for (const int rank : ranks) {
    if (!placement_.has_rank(rank)) throw protocol::ProtocolError("a fence names a rank that the job lacks");
    hosts.insert(placement_.host_of(rank));
  }
  return {hosts.begin(), hosts.end()};
}

}  // namespace hvdrun
