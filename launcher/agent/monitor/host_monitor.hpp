#pragma once

#include <cstdint>
#include <optional>

#include "launcher/agent/monitor/host_sampler.hpp"
#include "launcher/agent/monitor/oom_watch.hpp"
#include "launcher/agent/monitor/stack_dumper.hpp"
#include "launcher/agent/monitor/trace_relay.hpp"
#include "launcher/agent/workers/local_workers.hpp"

namespace hvdrun {

/// Tells the driver how this host's ranks are doing: in keepalives and samples, when it asks, and when they exit.
class HostMonitor : NonMovable {
 public:
  HostMonitor(const AgentContext& agent, LocalWorkers& workers, TraceRelay& traces)
      : agent_(agent), workers_(workers), traces_(traces) {}

  void add_to(wire::AgentKeepalive& keepalive);
  /// Adds what the worker's progress page and the kernel show, and closes its trace.
  void add_to(wire::RankEnded& ended);

  void answer(const wire::RankQuery& query);
  /// `environment` is the workers'.
  void dump_stacks(const wire::StackRequest& request, const Environment& environment);
  void cancel_stacks() { stacks_.reset(); }

 private:
  wire::RankStatus view_of(LocalWorker& worker) const;

  const AgentContext& agent_;
  LocalWorkers& workers_;
  TraceRelay& traces_;
  Mailbox mailbox_{agent_.loop};
  OomWatch oom_;
  HostSampler sampler_{agent_};
  double last_keepalive_ = monotonic_seconds();
  std::optional<StackDumper> stacks_;
};

}  // namespace hvdrun
