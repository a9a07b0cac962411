#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/hosts/network_choice.hpp"
#include "launcher/supervisor/job_context.hpp"

namespace hvdrun {

/// Runs a NetworkChoice over the hosts that have answered, of which there must be one. Hosts go by their job index.
class NetworkProber {
 public:
  /// Long enough for a lost SYN to be sent again, which takes a second.
  static constexpr Seconds kProbeTimeout{2.5};

  /// Takes the `known` choice if it still holds, and otherwise sends the probes.
  NetworkProber(JobContext& job, const std::vector<Host>& hosts, const HostReports& reports,
                const std::optional<KnownNetwork>& known);

  void record(int from, const wire::ProbeResult& result);
  /// Agents report their own time-outs; this one covers an agent that has gone silent.
  Seconds next_deadline() const { return last_result_ + 2 * kProbeTimeout; }

  std::optional<NetworkChoice::Outcome> outcome();
  /// What to keep for the next job; nothing if the outcome took no probe.
  std::optional<KnownNetwork> choice_to_cache(const NetworkChoice::Outcome& outcome) const;

 private:
  void send_probes();
  NetworkChoice::Outcome by_job_index(const NetworkChoice::Outcome& outcome) const;
  int member_of(int host) const;

  JobContext& job_;
  const HostReports& reports_;
  std::vector<int> members_;
  std::string fingerprint_;
  NetworkChoice choice_;
  std::optional<NetworkChoice::Outcome> reused_;
  Seconds last_result_ = job_.now;
};

}  // namespace hvdrun
