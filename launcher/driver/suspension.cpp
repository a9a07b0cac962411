#include "launcher/driver/suspension.hpp"

#include <csignal>

namespace hvdrun {
namespace {

constexpr std::chrono::milliseconds kPollInterval{20};
constexpr int kPollsBeforeWarning = 50;

}  // namespace

void Suspension::begin() {
  if (poll_timer_.pending()) return stop();
  notice_.reset();
  is_shown_ = false;
  listener_.announce([this] { is_shown_ = true; });
  poll(1);
}

void Suspension::await(const SharedBytes& notice) {
  if (!notice_) notice_ = notice;
}

void Suspension::cancel() {
  if (!poll_timer_.pending()) return;
  poll_timer_.cancel();
  listener_.resumed({});
}

void Suspension::poll(int polls) {
  poll_timer_.after(kPollInterval, [this, polls] {
    const bool is_sent = !notice_ || notice_->expired();
    // The reader of stderr may have been suspended too.
    if (is_sent && (is_shown_ || polls >= kPollsBeforeWarning)) return stop();
    if (polls == kPollsBeforeWarning) listener_.is_delayed();
    poll(polls + 1);
  });
}

void Suspension::stop() {
  poll_timer_.cancel();
  const Timer::Clock::time_point stopped = Timer::Clock::now();
  ::raise(SIGSTOP);
  listener_.resumed(Timer::Clock::now() - stopped);
}

}  // namespace hvdrun
