#pragma once

#include "launcher/supervisor/job_context.hpp"
#include "launcher/supervisor/phases/transition.hpp"
#include "launcher/supervisor/startup/startup.hpp"

namespace hvdrun {

/// Until every host's agent has answered. An elastic job has no such phase.
class ConnectingPhase {
 public:
  explicit ConnectingPhase(JobContext& job);

  Transition advance();
  Seconds next_deadline() const { return startup_.next_deadline(); }

  void awaiting(int host, std::string cause) { startup_.awaiting(host, std::move(cause)); }
  void answered(int host, const wire::HostReport& report);
  void host_failed(int host, const LinkFailure& failure);

 private:
  Transition conclude();

  JobContext& job_;
  Startup startup_;
};

}  // namespace hvdrun
