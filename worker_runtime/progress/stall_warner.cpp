#include "worker_runtime/progress/stall_warner.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "worker_runtime/engine/quiet_thread.hpp"

namespace hvd::detail {

StallWarner::StallWarner(const protocol::ProgressPage& page, int rank, double warning_seconds, Log log)
    : page_(page),
      rank_(rank),
      warning_seconds_(std::max(warning_seconds, 0.1)),
      log_(std::move(log)),
      thread_(start_quiet_thread("hvd-stall-check", [this] { watch(); })) {}

StallWarner::~StallWarner() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_asked_.notify_one();
  thread_.join();
}

void StallWarner::watch() {
  std::unique_lock lock(mutex_);
  for (double threshold = warning_seconds_; !stopping_;) {
    const protocol::Progress progress = protocol::read_progress(page_);
    const protocol::PendingOperation* wait = progress.longest_wait();
    const double waited = wait != nullptr ? std::min(wait->seconds, progress.since_long_phase) : 0;
    if (waited < warning_seconds_) threshold = warning_seconds_;
    if (waited >= threshold) {
      log_.write(
          LogLevel::warning,
          fmt::format("stall: rank {} has waited {:.0f} s for other ranks in {}. Under hvdrun, this report would "
                      "name them",
                      rank_, waited, wait->label));
      threshold = 2 * waited;
    }
    const std::chrono::duration<double> pause(std::clamp(threshold - waited, 0.01, warning_seconds_));
    stop_asked_.wait_for(lock, pause, [this] { return stopping_; });
  }
}

}  // namespace hvd::detail
