#include "launcher/agent/monitor/host_sampler.hpp"

#include <algorithm>

namespace hvdrun {
namespace {

// A little below a multiple of the keepalive interval, since samples go with keepalives.
constexpr double kShortestSampleInterval = 0.4;
constexpr double kLongestSampleInterval = 1.9;

}  // namespace

void HostSampler::add(LocalWorker& worker, const wire::RankStatus& view) {
  wire::RankSample& rank = sample_.ranks.emplace_back(wire::RankSample{view.rank});
  if (view.step_source != wire::StepSource::none) rank.step = view.progress.steps.done;
  rank.steps = worker.step_meter.advance(view.progress.steps, monotonic_seconds());
  if (const protocol::PendingOperation* wait = view.progress.longest_wait()) rank.waited_seconds = wait->seconds;
  if (!worker.is_running) return;
  for (const Process& process : read_tree(view.pid)) {
    rank.cpu_seconds += process.cpu_seconds;
    rank.resident_bytes += process.resident_bytes;
    if (!gpus_ || rank.gpu) continue;
    const auto has_process = [&](const wire::GpuStatus& gpu) { return std::ranges::count(gpu.pids, process.pid) > 0; };
    const auto gpu = std::ranges::find_if(gpus_->latest(), has_process);
    if (gpu != gpus_->latest().end()) rank.gpu = gpu->index;
  }
}

void HostSampler::send(bool is_whole) {
  if (sample_.ranks.empty()) return;
  if (gpus_) sample_.gpus = gpus_->latest();
  agent_.send(std::exchange(sample_, {}));
  if (!is_whole) return;
  const double now = monotonic_seconds();
  next_ = now + std::clamp((now - began_) / 100, kShortestSampleInterval, kLongestSampleInterval);
  if (!gpus_) gpus_.emplace(agent_.loop, [this] { agent_.send(wire::HostSample{{}, gpus_.value().latest()}); });
}

}  // namespace hvdrun
