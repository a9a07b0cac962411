#pragma once

#include <algorithm>
#include <chrono>

namespace hvdrun::wire {

/// The time for which this process has been listening. It is told the time at least once per keepalive, so a much
/// longer gap means that this process did not run: the other side's silence in that time proves nothing.
class ListeningClock {
 public:
  using Seconds = std::chrono::duration<double>;

  explicit ListeningClock(Seconds keepalive) : max_gap_(2 * keepalive) {}

  void advance_to(Seconds now) {
    elapsed_ += std::min(now - last_, max_gap_);
    last_ = now;
  }
  Seconds elapsed() const { return elapsed_; }

 private:
  Seconds max_gap_;
  Seconds last_{};
  Seconds elapsed_{};
};

}  // namespace hvdrun::wire
