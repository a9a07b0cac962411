#pragma once

#include <functional>
#include <optional>

#include "launcher/os/fd_streams.hpp"
#include "launcher/wire/listening_clock.hpp"
#include "launcher/wire/messages.hpp"
#include "worker_runtime/protocol/framing.hpp"

namespace hvdrun {

/// The agent's end of its connection to the driver, on stdin and stdout.
class DriverLink : NonMovable {
 public:
  struct Listener {
    std::function<void(wire::ToAgent)> received;
    std::function<void(std::string why)> protocol_error;  ///< No further message is delivered.
    Callback lost;  ///< The driver has closed the link or timed out. Nothing more is sent.
    Callback keepalive_due;
  };

  /// Sends the greeting.
  DriverLink(EventLoop& loop, Listener listener);

  void watch(double keepalive_seconds, double timeout_seconds);
  void heard(const wire::DriverKeepalive& keepalive) { driver_is_suspended_ = keepalive.suspending; }

  void send(const wire::ToDriver& message);
  /// Drops further messages, and calls back once the queued ones are written.
  void close(Callback closed);

 private:
  using Seconds = wire::ListeningClock::Seconds;

  void on_bytes(std::string_view bytes);
  void deliver(wire::ToAgent message) const;
  void on_keepalive();
  void lose();
  void close_when_sent();
  void advance_clock();

  Listener listener_;
  protocol::FrameReader frames_;
  FdReader reader_;
  FdWriter writer_;
  bool has_protocol_error_ = false;
  bool is_lost_ = false;
  Callback closed_;

  Timer keepalive_timer_;
  Seconds keepalive_{};
  Seconds timeout_{};
  wire::ListeningClock clock_{Seconds()};
  Seconds last_heard_{};
  bool driver_is_suspended_ = false;
};

}  // namespace hvdrun
