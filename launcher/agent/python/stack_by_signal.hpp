#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "launcher/os/event_loop.hpp"

namespace hvdrun {

/// The main thread's stack of a Python that has not imported torch, and so has no sampler. sitecustomize.py has given
/// it two signal handlers, which write the stack to a file without a name. The first runs between bytecodes. If it does
/// not answer, the thread is in native code and its frames stand still, so faulthandler's can read them at once.
class StackBySignal : NonMovable {
 public:
  /// `done` gets the frames, innermost first, or none. It is called once, and never from here.
  StackBySignal(EventLoop& loop, pid_t pid, std::function<void(std::vector<std::string>)> done);

 private:
  void begin();
  bool send(int signal) const;
  void poll(int polls);

  pid_t pid_;
  std::function<void(std::vector<std::string>)> done_;
  UniqueFd file_;
  std::string dump_;
  Timer timer_;
};

}  // namespace hvdrun
