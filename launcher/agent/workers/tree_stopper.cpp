#include "launcher/agent/workers/tree_stopper.hpp"

#include <algorithm>
#include <csignal>

#include "launcher/agent/workers/process_tree.hpp"

namespace hvdrun {
namespace {

/// Lets a `tee` or a compressor behind a finished rank write its last bytes.
constexpr std::chrono::milliseconds kDrainTime{250};
constexpr double kDaemonGraceSeconds = 1;
constexpr std::chrono::milliseconds kKillInterval{20};
constexpr std::chrono::seconds kUnkillableAfter{60};

}  // namespace

TreeStopper::TreeStopper(EventLoop& loop, std::set<pid_t> rank_sessions, Scope scope, double grace_seconds,
                         std::function<void(bool)> done)
    : rank_sessions_(std::move(rank_sessions)),
      grace_seconds_(grace_seconds),
      done_(std::move(done)),
      drain_timer_(loop),
      kill_timer_(loop),
      leftovers_timer_(loop) {
  if (scope == Scope::all) return;
  const std::vector<Process> descendants = read_descendants();
  only_sessions_ = rank_sessions_;
  for (const pid_t session : rank_sessions_) {
    for (const Process& process : session_tree(descendants, session)) only_sessions_->insert(process.session);
  }
}

void TreeStopper::interrupt(const std::map<pid_t, pid_t>& main_processes) {
  if (terminated_) return;
  terminated_ = true;
  ctrl_c_.emplace(rank_sessions_, main_processes);
  terminate_leftovers();
}

/// It polls, since the exit of a wrapper's child sends the agent no signal.
void TreeStopper::terminate_leftovers() {
  if (ctrl_c_.value().terminate_leftovers()) leftovers_timer_.after(kKillInterval, [this] { terminate_leftovers(); });
}

void TreeStopper::end(wire::Ending how) {
  if (how == wire::Ending::finished) {
    drain_timer_.after(kDrainTime, [this] { terminate(std::min(grace_seconds_, kDaemonGraceSeconds)); });
  } else if (how != wire::Ending::kill) {
    terminate(grace_seconds_);
  } else {
    kill_at(Timer::Clock::now());
  }
  check();
}

void TreeStopper::check() {
  if (!done_) return;
  if (only_sessions_ ? !has_descendants_in(*only_sessions_) : !has_children()) {
    drain_timer_.cancel();
    kill_timer_.cancel();
    return finish(true);
  }
  const auto daemons_due = Timer::Clock::now() + to_clock_duration(kDaemonGraceSeconds);
  if (terminated_ && daemons_due < kill_time_ && !has_descendants_in(rank_sessions_)) kill_at(daemons_due);
}

void TreeStopper::terminate(double timeout_seconds) {
  if (!terminated_) {
    terminated_ = true;
    signal(SIGTERM);
  }
  kill_at(Timer::Clock::now() + to_clock_duration(timeout_seconds));
}

void TreeStopper::kill_at(Timer::Clock::time_point time) {
  if (time >= kill_time_ || !done_) return;
  kill_time_ = time;
  kill_timer_.at(time, [this] { kill(); });
}

void TreeStopper::signal(int number) const {
  only_sessions_ ? signal_sessions(number, *only_sessions_) : signal_descendants(number, rank_sessions_);
}

void TreeStopper::finish(bool are_gone) {
  const auto done = std::exchange(done_, {});
  done(are_gone);
}

void TreeStopper::kill() {
  if (Timer::Clock::now() > kill_time_ + kUnkillableAfter) return finish(false);
  signal(SIGKILL);
  kill_timer_.after(kKillInterval, [this] { kill(); });
  check();
}

}  // namespace hvdrun
