#include "launcher/agent/driver_link.hpp"

#include <fmt/core.h>

#include "launcher/wire/greeting.hpp"

namespace hvdrun {

DriverLink::DriverLink(EventLoop& loop, Listener listener)
    : listener_(std::move(listener)),
      reader_(
          loop, UniqueFd(STDIN_FILENO), [this](std::string_view bytes) { on_bytes(bytes); }, [this] { lose(); }),
      writer_(
          loop, UniqueFd(STDOUT_FILENO), [this](std::size_t) { close_when_sent(); }, [this] { lose(); }),
      keepalive_timer_(loop) {
  writer_.write(share(wire::greeting_line()));
}

void DriverLink::watch(double keepalive_seconds, double timeout_seconds) {
  keepalive_ = Seconds(keepalive_seconds);
  timeout_ = Seconds(timeout_seconds);
  clock_ = wire::ListeningClock(keepalive_);
  wind_clock();
  last_heard_ = clock_.elapsed();
  on_keepalive();
}

void DriverLink::send(const wire::ToDriver& message) {
  if (!is_lost_ && !closed_) writer_.write(share(wire::frame_for_driver(message)));
}

void DriverLink::close(Callback closed) {
  closed_ = std::move(closed);
  close_when_sent();
}

void DriverLink::on_bytes(std::string_view bytes) {
  wind_clock();
  last_heard_ = clock_.elapsed();
  if (is_garbled_ || is_lost_) return;
  frames_.feed(bytes);
  try {
    while (const auto payload = frames_.next()) deliver(wire::decode_for_agent(*payload));
  } catch (const std::exception& error) {
    is_garbled_ = true;
    listener_.garbled(error.what());
  }
}

/// The frames are still in step after a failure here, so the driver can yet order the end.
void DriverLink::deliver(wire::ToAgent message) const {
  try {
    listener_.received(std::move(message));
  } catch (const std::exception& error) {
    listener_.garbled(error.what());
  }
}

void DriverLink::on_keepalive() {
  wind_clock();
  if (!driver_is_suspended_ && clock_.elapsed() - last_heard_ >= timeout_) {
    // For a driver that was only stopped, and reads this later.
    send(wire::AgentFailed{fmt::format(
        "its agent heard nothing from hvdrun for {} s (--host-timeout), and ended its ranks", timeout_.count())});
    return lose();
  }
  keepalive_timer_.after(to_clock_duration(keepalive_.count()), [this] { on_keepalive(); });
  listener_.keepalive_due();
}

void DriverLink::lose() {
  if (is_lost_) return;
  is_lost_ = true;
  keepalive_timer_.cancel();
  listener_.lost();
  close_when_sent();
}

void DriverLink::close_when_sent() {
  if (closed_ && (is_lost_ || writer_.idle())) closed_();
}

void DriverLink::wind_clock() { clock_.advance_to(Timer::Clock::now().time_since_epoch()); }

}  // namespace hvdrun
