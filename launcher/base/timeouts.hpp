#pragma once

#include <algorithm>
#include <chrono>
#include <limits>

namespace hvdrun {

/// A duration, or a time since the job's start.
using Seconds = std::chrono::duration<double>;
inline constexpr Seconds kNever{std::numeric_limits<double>::infinity()};

/// The job's timeouts. kNever turns one off.
struct Timeouts {
  Seconds stall_warning = kNever;
  Seconds stall_shutdown = kNever;
  Seconds deadlock = kNever;  ///< For a stall in which every rank waits in a collective.
  Seconds first_step = kNever;
  Seconds later_step = kNever;
  bool step_timeouts_without_libhvd = false;  ///< The step timeouts also apply to programs without libhvd.
  bool is_later_step_given = false;
  Seconds job = kNever;
  Seconds host = kNever;
  int host_count = 1;

  /// The interval of the driver's and the agents' keepalives. It grows beyond 1,000 hosts, so that the driver's
  /// load stays the same.
  Seconds keepalive() const {
    const Seconds shortest = std::min({stall_warning, first_step, later_step, host});
    const Seconds usual(std::max(0.5, host_count / 2000.0));
    return shortest == kNever ? kNever : std::clamp(shortest / 4, Seconds(0.02), usual);
  }
};

}  // namespace hvdrun
