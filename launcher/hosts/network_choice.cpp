#include "launcher/hosts/network_choice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "common/ip_address.hpp"

namespace hvdrun {
namespace {

std::string subnet_of(const InterfaceAddress& address) {
  const auto subnet = Subnet::parse(fmt::format("{}/{}", address.address, address.prefix_length));
  return subnet ? subnet->network() : address.address;
}

/// Whether an entry of --network-interface, a name or a subnet, matches this address.
bool matches_interface(const std::string& wanted, const InterfaceAddress& address) {
  const auto subnet = Subnet::parse(wanted);
  const auto own = Subnet::parse(address.address);
  return wanted == address.interface || (subnet && own && subnet->contains(*own));
}

/// The index of the first entry that matches the address; wanted.size() if there is none.
std::size_t wanted_position(const std::vector<std::string>& wanted, const InterfaceAddress& address) {
  const auto matches = [&](const std::string& entry) { return matches_interface(entry, address); };
  return std::find_if(wanted.begin(), wanted.end(), matches) - wanted.begin();
}

/// Lower is better: the user's order, loopback (only a candidate on one machine), IPv4, then the faster link.
auto preference(const std::vector<std::string>& wanted, const InterfaceAddress& address) {
  return std::tuple(wanted_position(wanted, address), !address.is_loopback(), address.is_ipv6(), -address.megabits);
}

/// The first host of each machine.
std::vector<int> machines_of(const std::vector<HostNetwork>& hosts) {
  std::set<std::string> seen;
  std::vector<int> machines;
  for (int host = 0; host < std::ssize(hosts); ++host) {
    if (seen.insert(hosts[host].network_id).second) machines.push_back(host);
  }
  return machines;
}

}  // namespace

NetworkChoice::NetworkChoice(const std::vector<HostNetwork>& hosts, const std::vector<std::string>& wanted,
                             bool all_pairs)
    : all_pairs_(all_pairs) {
  find_candidates(hosts, wanted);
  plan_probes(hosts);
  find_common_subnets(wanted);
}

void NetworkChoice::find_candidates(const std::vector<HostNetwork>& hosts, const std::vector<std::string>& wanted) {
  const std::vector<int> machines = machines_of(hosts);
  std::map<std::string, int> holders;
  for (const int machine : machines) {
    std::set<std::string> own;
    for (const InterfaceAddress& address : hosts[machine].addresses) own.insert(address.address);
    for (const std::string& address : own) ++holders[address];
  }
  for (const HostNetwork& host : hosts) {
    std::vector<InterfaceAddress> usable = host.addresses;
    std::erase_if(usable, [&](const InterfaceAddress& address) {
      if (!host.fixed_address.empty()) return address.address != host.fixed_address;
      if (machines.size() > 1 && (address.is_loopback() || holders[address.address] > 1)) return true;
      return !wanted.empty() && wanted_position(wanted, address) == wanted.size();
    });
    if (usable.empty() && !host.fixed_address.empty()) usable.push_back({.address = host.fixed_address});
    std::stable_sort(usable.begin(), usable.end(),
                     [&](const auto& a, const auto& b) { return preference(wanted, a) < preference(wanted, b); });
    std::vector<Candidate>& candidates = candidates_.emplace_back();
    for (const InterfaceAddress& address : usable) candidates.push_back({address, subnet_of(address)});
  }
}

void NetworkChoice::plan_probes(const std::vector<HostNetwork>& hosts) {
  const std::vector<int> machines = machines_of(hosts);
  const std::size_t count = machines.size();
  std::map<std::string, std::size_t> position;
  std::map<std::string, std::set<int>> members;
  for (std::size_t i = 0; i < count; ++i) {
    position[hosts[machines[i]].network_id] = i;
    for (const InterfaceAddress& address : hosts[machines[i]].addresses)
      members[subnet_of(address)].insert(machines[i]);
  }
  // The nearest machine after `start` in the ring that is not in the subnet. Hosts are visited in ring order, so
  // remembering the answer keeps the search linear.
  std::map<std::string, std::size_t> last_outsider;
  const auto outsider = [&](const std::string& subnet, std::size_t start) {
    std::size_t& at = last_outsider[subnet];
    at = std::max(at, start + 1);
    while (members[subnet].contains(machines[at % count])) ++at;
    return machines[at % count];
  };

  for (int host = 0; host < std::ssize(hosts); ++host) {
    if (!hosts[host].fixed_address.empty() && !all_pairs_) continue;
    const std::size_t own = position[hosts[host].network_id];
    for (Candidate& candidate : candidates_[host]) {
      candidate.pending = {machines[(own + 1) % count], machines[(own + count - 1) % count]};
      if (all_pairs_) candidate.pending.insert(machines.begin(), machines.end());
      if (members[candidate.subnet].size() < count) candidate.pending.insert(outsider(candidate.subnet, own));
      candidate.pending.erase(machines[own]);
      for (const int from : candidate.pending) probes_.push_back({from, host, candidate.address.address});
    }
  }
  pending_ = probes_.size();
}

void NetworkChoice::find_common_subnets(const std::vector<std::string>& wanted) {
  // Host 0's order of preference serves, except that a subnet is only as fast as its slowest link.
  std::vector<std::pair<InterfaceAddress, CommonSubnet>> found;
  for (const Candidate& own : candidates_.front()) {
    if (first_in(0, own.subnet) != &own) continue;
    InterfaceAddress slowest = own.address;
    CommonSubnet common{own.subnet};
    for (int host = 0; host < std::ssize(candidates_) && !common.failed; ++host) {
      const Candidate* candidate = first_in(host, own.subnet);
      common.failed = candidate == nullptr;
      if (common.failed) continue;
      common.pending += static_cast<int>(candidate->pending.size());
      slowest.megabits = std::min(slowest.megabits, candidate->address.megabits);
    }
    if (!common.failed) found.emplace_back(slowest, common);
  }
  std::stable_sort(found.begin(), found.end(), [&](const auto& a, const auto& b) {
    return preference(wanted, a.first) < preference(wanted, b.first);
  });
  for (const auto& entry : found) common_.push_back(entry.second);
}

const NetworkChoice::Candidate* NetworkChoice::first_in(int host, const std::string& subnet) const {
  for (const Candidate& candidate : candidates_[host]) {
    if (candidate.subnet == subnet) return &candidate;
  }
  return nullptr;
}

void NetworkChoice::record(int from, int to, const std::string& address, const std::string& error) {
  if (to < 0 || to >= std::ssize(candidates_)) return;
  for (Candidate& candidate : candidates_[to]) {
    if (candidate.address.address != address || candidate.pending.erase(from) == 0) continue;
    --pending_;
    if (!error.empty()) candidate.failures.push_back({from, to, address, error});
    for (CommonSubnet& common : common_) {
      if (first_in(to, common.subnet) != &candidate) continue;
      --common.pending;
      common.failed |= !error.empty();
    }
  }
}

void NetworkChoice::expire() {
  for (const Path& probe : probes_) record(probe.from, probe.to, probe.address, "no result in time");
}

std::optional<NetworkChoice::Outcome> NetworkChoice::outcome() const {
  for (const CommonSubnet& common : common_) {
    if (common.failed) continue;
    if (common.pending > 0) return std::nullopt;
    Outcome outcome;
    for (int host = 0; host < std::ssize(candidates_); ++host) {
      outcome.chosen.push_back(first_in(host, common.subnet)->address);
    }
    return outcome;
  }
  if (pending_ > 0) return std::nullopt;
  return choose_host_by_host();
}

NetworkChoice::Outcome NetworkChoice::choose_host_by_host() const {
  Outcome outcome;
  for (int host = 0; host < std::ssize(candidates_); ++host) {
    const std::vector<Candidate>& candidates = candidates_[host];
    const auto best = std::min_element(candidates.begin(), candidates.end(), [](const auto& a, const auto& b) {
      return a.failures.size() < b.failures.size();
    });
    if (best == candidates.end()) {
      outcome.without_candidate.push_back(host);
      outcome.chosen.emplace_back();
      continue;
    }
    outcome.chosen.push_back(best->address);
    outcome.broken.insert(outcome.broken.end(), best->failures.begin(), best->failures.end());
  }
  std::sort(outcome.broken.begin(), outcome.broken.end(),
            [](const Path& a, const Path& b) { return std::tie(a.from, a.to) < std::tie(b.from, b.to); });
  return outcome;
}

std::optional<NetworkChoice::Outcome> NetworkChoice::reuse(const std::vector<std::string>& addresses) const {
  if (addresses.size() != candidates_.size()) return std::nullopt;
  Outcome outcome;
  for (std::size_t host = 0; host < addresses.size(); ++host) {
    const std::vector<Candidate>& candidates = candidates_[host];
    const auto same = std::find_if(candidates.begin(), candidates.end(),
                                   [&](const Candidate& own) { return own.address.address == addresses[host]; });
    if (same == candidates.end()) return std::nullopt;
    outcome.chosen.push_back(same->address);
  }
  return outcome;
}

}  // namespace hvdrun
