#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "launcher/os/event_loop.hpp"
#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

/// Ctrl-Z. The process stops only once the notice to the agents has left it, or they would take the silence for a loss.
class Suspension : NonMovable {
 public:
  struct Listener {
    /// Sends the notice, passes its frame to await(), and calls back once the user has been told too.
    std::function<void(Callback shown)> announce;
    Callback is_delayed;
    std::function<void(Timer::Clock::duration absence)> resumed;
  };

  Suspension(EventLoop& loop, Listener listener) : listener_(std::move(listener)), next_look_(loop) {}

  /// A second call stops the process at once.
  void begin();
  /// Only the first since begin() counts. It has left when no link holds it any more.
  void await(const SharedBytes& notice);
  void call_off();

 private:
  void look_again(int looks);
  void stop();

  Listener listener_;
  Timer next_look_;
  bool is_shown_ = false;
  std::optional<SharedBytes::weak_type> notice_;
};

}  // namespace hvdrun
