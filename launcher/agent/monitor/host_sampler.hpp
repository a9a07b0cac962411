#pragma once

#include <optional>

#include "launcher/agent/gpus/gpu_watch.hpp"
#include "launcher/agent/workers/local_workers.hpp"

namespace hvdrun {

/// Sends the driver samples of the ranks' steps, memory and GPUs. It reads only what the workers publish anyway.
class HostSampler : NonMovable {
 public:
  explicit HostSampler(const AgentContext& agent) : agent_(agent) {}

  /// A young job is sampled more often, so that a short one has something to show.
  bool is_due() const { return monotonic_seconds() >= next_; }
  /// For a worker that has been started.
  void add(LocalWorker& worker, const wire::RankStatus& view);
  /// What has been added, if anything. With `is_whole`, that was every running worker.
  void send(bool is_whole);

 private:
  const AgentContext& agent_;
  wire::HostSample sample_;
  std::optional<GpuWatch> gpus_;  ///< From the first whole sample on, so that NVML does not slow down the start.
  double began_ = monotonic_seconds();
  double next_ = began_;
};

}  // namespace hvdrun
