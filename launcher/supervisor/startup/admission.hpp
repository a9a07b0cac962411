#pragma once

#include <optional>
#include <vector>

#include "common/handles.hpp"
#include "launcher/supervisor/startup/network_prober.hpp"

namespace hvdrun {

/// Finds addresses for hosts that join a job, by probing between them and some that are in it already: the
/// `reference_hosts`. A reference host whose address has been proven keeps it.
class Admission : NonMovable {
 public:
  Admission(JobContext& job, std::vector<int> new_hosts, std::vector<int> reference_hosts, bool references_are_proven);

  const std::vector<int>& new_hosts() const { return new_hosts_; }
  const std::vector<int>& reference_hosts() const { return reference_hosts_; }
  std::vector<int> members() const;
  /// The addresses that it finds will have been tried from another machine.
  bool proves() const { return proves_; }

  void probes_open(int host, std::uint16_t port);
  void record(int from, const wire::ProbeResult& result);

  /// A reference host that does not answer gives an outcome with broken paths to the new hosts.
  std::optional<NetworkChoice::Outcome> advance();
  Seconds next_deadline() const { return prober_ ? prober_->next_deadline() : references_due_; }

 private:
  JobContext& job_;
  std::vector<int> new_hosts_;
  std::vector<int> reference_hosts_;
  std::vector<Host> hosts_;
  HostReports reports_;  ///< Of the members only.
  bool proves_;
  std::set<int> awaited_;
  Seconds references_due_;
  std::optional<NetworkProber> prober_;
};

}  // namespace hvdrun
