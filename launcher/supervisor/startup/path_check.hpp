#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "launcher/supervisor/job_context.hpp"

namespace hvdrun {

/// Finds out whether the hosts of a running job still reach each other, which their links to the driver do not show.
/// Hosts whose agents do not answer are left out.
class PathCheck {
 public:
  /// Each host probes so many of those after it, in a ring.
  static constexpr std::size_t kMaxTargets = 32;

  struct CutOff {
    int host;
    std::string cause;
  };

  /// `hosts` are in the order of their ranks.
  PathCheck(JobContext& job, std::vector<int> hosts);

  void probes_open(int host, std::uint16_t port) { ports_[host] = port; }
  void record(int from, const wire::ProbeResult& result);

  /// Once the check is over: the hosts to drop so that no broken path is left. In a tie, the later host is dropped.
  std::optional<std::vector<CutOff>> advance();
  Seconds next_deadline() const { return deadline_; }

 private:
  void send_probes();
  std::vector<CutOff> hosts_to_drop();

  JobContext& job_;
  std::vector<int> hosts_;
  std::map<int, std::uint16_t> ports_;
  bool is_probing_ = false;
  std::set<std::pair<int, int>> pending_;
  std::vector<NetworkChoice::Path> broken_;
  Seconds deadline_;
};

}  // namespace hvdrun
