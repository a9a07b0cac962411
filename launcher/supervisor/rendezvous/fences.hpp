#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// The job-wide side of fences: gathers each member host's data, and hands all of it to all of them.
class Fences {
 public:
  explicit Fences(const Placement& placement) : placement_(placement) {}

  /// The FenceDone to send, if this host was the last. Throws ProtocolError if the host has no member.
  std::optional<action::Send> enter(int host, const wire::FenceEnter& entry);

 private:
  struct Round {
    std::set<int> entered;
    wire::PieceDeflater data;
  };
  struct Group {
    std::vector<int> hosts;
    std::deque<Round> rounds;
  };

  std::vector<int> hosts_of(const std::vector<int>& ranks) const;

  const Placement& placement_;
  std::map<std::pair<std::string, std::vector<int>>, Group> groups_;
};

}  // namespace hvdrun
