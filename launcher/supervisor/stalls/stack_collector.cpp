#include "launcher/supervisor/stalls/stack_collector.hpp"

#include <map>
#include <set>

namespace hvdrun {

void StackCollector::begin(const std::vector<int>& first_wanted, bool all_native_frames, Seconds now, Seconds limit,
                           Actions& actions) {
  std::map<int, std::vector<int>> ranks_by_host;
  std::set<int> chosen;
  const auto choose = [&](int rank, std::size_t max_stacks) {
    if (chosen.size() >= max_stacks || !ranks_.is_running(rank) || chosen.contains(rank)) return;
    chosen.insert(rank);
    ranks_by_host[placement_.host_of(rank)].push_back(rank);
  };
  for (const int rank : first_wanted) choose(rank, kMaxStacks / 2);
  for (int rank = 0; rank < placement_.rank_count(); ++rank) choose(rank, kMaxStacks);

  std::vector<int> hosts;
  hosts.reserve(ranks_by_host.size());
  for (const auto& entry : ranks_by_host) hosts.push_back(entry.first);
  stacks_.clear();
  const std::uint32_t id = query_.begin(hosts, now + limit + Seconds(0.25));
  for (auto& [host, ranks] : ranks_by_host) {
    actions.emplace_back(
        action::Send{{host}, wire::StackRequest{id, std::move(ranks), limit.count(), all_native_frames}});
  }
}

void StackCollector::add(int host, const wire::StackReply& reply) {
  if (query_.accept(host, reply.id)) stacks_.insert(stacks_.end(), reply.stacks.begin(), reply.stacks.end());
}

std::optional<std::vector<wire::RankStack>> StackCollector::conclude(Seconds now) {
  if (!query_.conclude(now)) return std::nullopt;
  return std::move(stacks_);
}

}  // namespace hvdrun
