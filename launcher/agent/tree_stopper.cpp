#include "launcher/agent/tree_stopper.hpp"

#include <algorithm>
#include <csignal>

#include "launcher/agent/process_tree.hpp"

namespace hvdrun {
namespace {

/// Lets a `tee` or a compressor behind a finished rank write its last bytes.
constexpr std::chrono::milliseconds kDrainTime{250};
constexpr double kStraySeconds = 1;
constexpr std::chrono::milliseconds kKillInterval{20};
constexpr std::chrono::seconds kUnkillableAfter{60};

}  // namespace

TreeStopper::TreeStopper(EventLoop& loop, std::set<pid_t> rank_groups, double grace_seconds,
                         std::function<void(bool)> done)
    : rank_groups_(std::move(rank_groups)),
      grace_seconds_(grace_seconds),
      done_(std::move(done)),
      drain_timer_(loop),
      kill_timer_(loop) {}

void TreeStopper::end(wire::Ending how) {
  if (how == wire::Ending::finished) {
    drain_timer_.after(kDrainTime, [this] { terminate(std::min(grace_seconds_, kStraySeconds)); });
  } else if (how == wire::Ending::stop) {
    terminate(grace_seconds_);
  } else {
    kill_at(Timer::Clock::now());
  }
  check();
}

void TreeStopper::check() {
  if (!done_) return;
  if (!has_children()) {
    drain_timer_.cancel();
    kill_timer_.cancel();
    return std::exchange(done_, {})(true);
  }
  std::erase_if(rank_groups_, [](pid_t group) { return ::kill(-group, 0) != 0; });
  if (terminated_ && rank_groups_.empty()) kill_at(Timer::Clock::now() + to_clock_duration(kStraySeconds));
}

void TreeStopper::terminate(double patience_seconds) {
  if (!std::exchange(terminated_, true)) signal_descendants(SIGTERM, rank_groups_);
  kill_at(Timer::Clock::now() + to_clock_duration(patience_seconds));
}

void TreeStopper::kill_at(Timer::Clock::time_point time) {
  if (time >= kill_time_ || !done_) return;
  kill_time_ = time;
  kill_timer_.at(time, [this] { kill(); });
}

void TreeStopper::kill() {
  if (Timer::Clock::now() > kill_time_ + kUnkillableAfter) return std::exchange(done_, {})(false);
  signal_descendants(SIGKILL, rank_groups_);
  kill_timer_.after(kKillInterval, [this] { kill(); });
  check();
}

}  // namespace hvdrun
