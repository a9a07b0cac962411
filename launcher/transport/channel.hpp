#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "launcher/base/link_failure.hpp"
#include "launcher/os/child_reaper.hpp"
#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

/// A command's stdin, stdout and stderr, wherever it runs. Destroying the channel closes the command's stdin.
class Channel : NonMovable {
 public:
  /// Called on the loop, never from the constructor. None may destroy the channel. `exited` or `broke` is the last.
  struct Listener {
    std::function<void(std::string cause)> awaiting;  ///< What to report if the start times out now.
    std::function<void(std::string_view)> output;
    std::function<void(std::string_view)> errors;
    std::function<void(ExitStatus)> exited;
    std::function<void(LinkFailure)> broke;
  };

  virtual ~Channel() = default;

  /// Queues the bytes, also while the channel is still being opened, and holds them until the kernel has them.
  virtual void write(SharedBytes bytes) = 0;
};

}  // namespace hvdrun
