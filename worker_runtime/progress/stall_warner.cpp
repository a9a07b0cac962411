#include "worker_runtime/progress/stall_warner.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "worker_runtime/backends/interruption.hpp"

namespace hvd::detail {

StallWarner::StallWarner(const protocol::ProgressPage& page, int rank, double warning_seconds, Log log)
    : page_(page),
      rank_(rank),
      warning_seconds_(std::max(warning_seconds, 0.1)),
      threshold_(warning_seconds_),
      log_(log),
      thread_("hvd-stall-check", to_timeout(std::min(warning_seconds_ / 4, 1.0)), [this] { check(); }) {}

void StallWarner::check() {
  const protocol::Progress progress = protocol::read_progress(page_);
  const protocol::PendingOperation* wait = progress.longest_wait();
  const double waited = wait != nullptr ? std::min(wait->seconds, progress.since_long_phase) : 0;
  if (waited < warning_seconds_) threshold_ = warning_seconds_;
  if (waited < threshold_) return;
  log_.write(LogLevel::warning,
             fmt::format("stall: rank {} has waited {:.0f} s for other ranks in {}. Under hvdrun, this report would "
                         "name them",
                         rank_, waited, wait->label));
  threshold_ = 2 * waited;
}

}  // namespace hvd::detail
