#pragma once

#include <algorithm>
#include <chrono>
#include <limits>

namespace hvdrun {

/// A time counts from the job's beginning.
using Seconds = std::chrono::duration<double>;
inline constexpr Seconds kNever{std::numeric_limits<double>::infinity()};

/// kNever turns one off.
struct Limits {
  Seconds stall_warning = kNever;
  Seconds stall_shutdown = kNever;
  Seconds first_step = kNever;
  Seconds later_step = kNever;
  bool cover_heartbeats = false;  ///< The step limits also hold for programs without libhvd.
  Seconds job = kNever;
  Seconds host = kNever;

  /// How often driver and agents tell each other that they live.
  Seconds pulse() const {
    const Seconds shortest = std::min({stall_warning, first_step, later_step, host});
    return shortest == kNever ? kNever : std::clamp(shortest / 4, Seconds(0.02), Seconds(0.5));
  }
};

}  // namespace hvdrun
