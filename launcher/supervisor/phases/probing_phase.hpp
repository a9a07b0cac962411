#pragma once

#include <optional>

#include "launcher/supervisor/job_context.hpp"
#include "launcher/supervisor/phases/transition.hpp"
#include "launcher/supervisor/startup/measurer.hpp"
#include "launcher/supervisor/startup/network_prober.hpp"

namespace hvdrun {

/// Until every host has an address that the others can reach. Under --check-hosts it covers the hosts that have
/// answered, measures them if it is asked to, and shows the result.
class ProbingPhase {
 public:
  ProbingPhase(JobContext& job, ToProbing logins);

  Transition advance();
  Seconds next_deadline() const;

  void record(int from, const wire::ProbeResult& result) { prober_.value().record(from, result); }
  /// Null unless it has begun.
  Measurer* measurer() { return measurer_ ? &*measurer_ : nullptr; }

 private:
  Transition conclude(const NetworkChoice::Outcome& outcome);
  Transition conclude_check(const NetworkChoice::Outcome& outcome);

  JobContext& job_;
  ToProbing logins_;
  std::optional<NetworkProber> prober_;  ///< Unless no host has answered.
  NetworkChoice::Outcome measured_network_;
  std::optional<Measurer> measurer_;
};

}  // namespace hvdrun
