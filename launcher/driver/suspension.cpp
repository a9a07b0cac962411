#include "launcher/driver/suspension.hpp"

#include <csignal>

namespace hvdrun {
namespace {

constexpr std::chrono::milliseconds kLookInterval{20};
constexpr int kLooksInSilence = 50;

}  // namespace

void Suspension::begin() {
  if (next_look_.pending()) return stop();
  notice_.reset();
  is_shown_ = false;
  listener_.announce([this] { is_shown_ = true; });
  look_again(1);
}

void Suspension::await(const SharedBytes& notice) {
  if (!notice_) notice_ = notice;
}

void Suspension::call_off() {
  if (!next_look_.pending()) return;
  next_look_.cancel();
  listener_.resumed({});
}

void Suspension::look_again(int looks) {
  next_look_.after(kLookInterval, [this, looks] {
    const bool has_left = !notice_ || notice_->expired();
    // The reader of stderr may have been suspended too.
    if (has_left && (is_shown_ || looks >= kLooksInSilence)) return stop();
    if (looks == kLooksInSilence) listener_.is_delayed();
    look_again(looks + 1);
  });
}

void Suspension::stop() {
  next_look_.cancel();
  const Timer::Clock::time_point stopped = Timer::Clock::now();
  ::raise(SIGSTOP);
  listener_.resumed(Timer::Clock::now() - stopped);
}

}  // namespace hvdrun
