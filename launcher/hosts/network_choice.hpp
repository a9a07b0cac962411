// Chooses the address that each host advertises to the others. It only decides; the agents do the probing.
//
// A host's candidates are its addresses, less loopback and those that another machine also has (docker0). Each is
// probed from the two neighbours in a ring of the machines, and from one machine outside its subnet if there is one,
// which exposes a network that only a part of the cluster has. That makes at most three probes for each address.
//
// A subnet that works on every host is preferred, since collectives pair any two hosts. Failing that, each host takes
// its best candidate that works. The choice is made as soon as no pending probe can change it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/base/interface_address.hpp"

namespace hvdrun {

struct HostNetwork {
  std::string network_id;  ///< Hosts with equal ids are one machine.
  std::vector<InterfaceAddress> addresses;
  std::string fixed_address;  ///< From address= in the host list. Trusted, unless all pairs are checked.
};

class NetworkChoice {
 public:
  struct Path {
    int from = 0;
    int to = 0;
    std::string address;
    std::string error;
  };
  struct Outcome {
    std::vector<InterfaceAddress> chosen;  ///< By host. Empty for a host in `without_candidate`.
    std::vector<Path> broken;              ///< Paths to the hosts that have no working address.
    std::vector<int> without_candidate;

    bool works() const { return broken.empty() && without_candidate.empty(); }
  };

  /// `wanted` holds interface names and subnets, best first; empty for any. With `all_pairs`, every machine probes
  /// every other.
  NetworkChoice(const std::vector<HostNetwork>& hosts, const std::vector<std::string>& wanted, bool all_pairs);

  const std::vector<Path>& probes() const { return probes_; }
  /// `error` is empty for a success. A result that was not asked for is ignored.
  void record(int from, int to, const std::string& address, const std::string& error);
  /// Counts every pending probe as failed.
  void expire();
  /// Nothing while pending probes matter.
  std::optional<Outcome> outcome() const;

  /// Takes an earlier choice in place of probing, if each of its addresses is still a candidate.
  std::optional<Outcome> reuse(const std::vector<std::string>& addresses) const;

 private:
  struct Candidate {
    InterfaceAddress address;
    std::string subnet;
    std::set<int> pending;
    std::vector<Path> failures;
  };
  /// One subnet that every host has.
  struct CommonSubnet {
    std::string subnet;
    int pending = 0;
    bool failed = false;
  };

  void find_candidates(const std::vector<HostNetwork>& hosts, const std::vector<std::string>& wanted);
  void plan_probes(const std::vector<HostNetwork>& hosts);
  void find_common_subnets(const std::vector<std::string>& wanted);
  const Candidate* first_in(int host, const std::string& subnet) const;
  Outcome choose_host_by_host() const;

  bool all_pairs_;
  std::vector<std::vector<Candidate>> candidates_;  ///< By host, best first.
  std::vector<CommonSubnet> common_;                ///< Best first.
  std::vector<Path> probes_;
  std::size_t pending_ = 0;
};

}  // namespace hvdrun
