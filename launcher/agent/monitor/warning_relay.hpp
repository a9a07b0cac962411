#pragma once

#include <functional>
#include <set>

#include "launcher/os/event_loop.hpp"

namespace hvdrun {

/// Gets a scheduler's warning signal to the ranks once. Slurm sends it to the task that it started, which is the
/// guardian, or in some set-ups to all of that task's descendants. So a signal that both the guardian and the agent get
/// has reached the ranks too.
class WarningRelay : NonMovable {
 public:
  WarningRelay(EventLoop& loop, std::function<void(int signal)> forward);

  void guardian_got(int signal);

 private:
  void decide_soon();

  std::function<void(int)> forward_;
  std::set<int> guardian_signals_;
  std::set<int> own_signals_;
  Timer timer_;
  SignalWatch watch_;
};

}  // namespace hvdrun
