#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "launcher/os/event_loop.hpp"
#include "launcher/os/spawn.hpp"

namespace hvdrun {

struct ExitStatus {
  int code = 0;
  int signal = 0;
  bool core_dumped = false;

  static ExitStatus from_wait_status(int status);
  /// "exited with status 7", "was killed by SIGKILL".
  std::string describe() const;
};

/// Reaps children on the event loop. A process has one.
class ChildReaper : NonMovable {
 public:
  /// With `on_reaped` it reaps every child, adopted orphans included, and calls that after each batch.
  /// Without, it leaves alone the children that other threads wait for.
  explicit ChildReaper(EventLoop& loop, Callback on_reaped = {});

 private:
  friend class ChildProcess;
  void reap();
  void deliver(pid_t pid, int status);

  std::map<pid_t, std::function<void(ExitStatus)>> watched_;
  Callback on_reaped_;
  SignalWatch child_signals_;
};

/// A spawned program. If it still runs when this is destroyed, its process group gets SIGTERM, and it is reaped later.
class ChildProcess : NonMovable {
 public:
  ChildProcess(ChildReaper& reaper, const SpawnRequest& request, std::function<void(ExitStatus)> on_exit);
  /// Of a child that has come to this process in another way, and has not been reaped.
  ChildProcess(ChildReaper& reaper, pid_t child, std::function<void(ExitStatus)> on_exit);
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  bool running() const { return running_; }

 private:
  ChildReaper& reaper_;
  pid_t pid_;
  bool running_ = true;
};

}  // namespace hvdrun
