#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "launcher/os/event_loop.hpp"
#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

/// Ctrl-Z. The process stops only once the agents' notice has been sent, or they would count the driver as lost.
class Suspension : NonMovable {
 public:
  struct Listener {
    /// Sends the notice, passes its frame to await(), and calls back once the user has been told too.
    std::function<void(Callback shown)> announce;
    Callback is_delayed;
    std::function<void(Timer::Clock::duration absence)> resumed;
  };

  Suspension(EventLoop& loop, Listener listener) : listener_(std::move(listener)), poll_timer_(loop) {}

  /// A second call stops the process at once.
  void begin();
  /// Only the first notice since begin() counts. It has been sent when no link holds it any more.
  void await(const SharedBytes& notice);
  void cancel();

 private:
  void poll(int polls);
  void stop();

  Listener listener_;
  Timer poll_timer_;
  bool is_shown_ = false;
  std::optional<SharedBytes::weak_type> notice_;
};

}  // namespace hvdrun
