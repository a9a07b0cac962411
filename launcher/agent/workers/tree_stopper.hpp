#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>

#include "launcher/agent/workers/ctrl_c.hpp"
#include "launcher/os/event_loop.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// Ends descendants of the agent: SIGTERM, a wait, then SIGKILL until none is left.
///
/// The grace period is for the ranks and what shares their sessions, such as a trainer under a wrapper script.
/// Once those are gone, daemonized processes get one more second.
class TreeStopper : NonMovable {
 public:
  enum class Scope : std::uint8_t {
    all,
    session_trees,  ///< Only the ranks' sessions, and those of processes that descend from them now.
  };

  /// `done` is told whether the tree is empty; it is not if a process is stuck in the kernel.
  TreeStopper(EventLoop& loop, std::set<pid_t> rank_sessions, Scope scope, double grace_seconds,
              std::function<void(bool)> done);

  /// Sends the signals for Ctrl-C. Call end() afterwards.
  void interrupt(const std::map<pid_t, pid_t>& main_processes);
  /// Can be called again, with a harsher ending.
  void end(wire::Ending how);
  /// Call whenever children have been reaped.
  void check();

 private:
  void terminate(double timeout_seconds);
  void terminate_leftovers();
  void kill_at(Timer::Clock::time_point time);
  void kill();
  void finish(bool are_gone);
  void signal(int number) const;

  std::set<pid_t> rank_sessions_;
  std::optional<std::set<pid_t>> only_sessions_;
  double grace_seconds_;
  std::function<void(bool)> done_;
  Timer drain_timer_;
  Timer kill_timer_;
  Timer leftovers_timer_;
  bool terminated_ = false;
  std::optional<CtrlC> ctrl_c_;
  Timer::Clock::time_point kill_time_ = Timer::Clock::time_point::max();
};

}  // namespace hvdrun
