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
  advance_clock();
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
  advance_clock();
  last_heard_ = clock_.elapsed();
  if (has_protocol_error_ || is_lost_) return;
  frames_.feed(bytes);
  try {
    while (const auto payload = frames_.next()) deliver(wire::decode_for_agent(*payload));
  } catch (const std::exception& error) {
    has_protocol_error_ = true;
    listener_.protocol_error(error.what());
  }
}

/// A handler's exception leaves the framing intact, so later messages, such as End, are still delivered.
void DriverLink::deliver(wire::ToAgent message) const {
  try {
    listener_.received(std::move(message));
  } catch (const std::exception& error) {
    listener_.protocol_error(error.what());
  }
}

void DriverLink::on_keepalive() {
  advance_clock();
  if (!driver_is_suspended_ && clock_.elapsed() - last_heard_ >= timeout_) {
    // A driver that was only suspended reads this when it resumes.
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

void DriverLink::advance_clock() { clock_.advance_to(Timer::Clock::now().time_since_epoch()); }

}  // namespace hvdrun
