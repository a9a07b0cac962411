#pragma once

#include <cstdint>
#include <deque>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// From this host's monotonic clock to the driver's, in nanoseconds.
///
/// A round trip gives the offset to within half of its duration, so the fastest one counts. An instant always maps to
/// the same time, and corrections are slewed over the time to come, so that nested spans stay nested.
class ClockMap {
 public:
  void add_round_trip(std::int64_t sent, std::int64_t driver_time, std::int64_t received);
  /// For an instant up to now. 0 stays 0.
  std::int64_t operator()(std::int64_t instant);

 private:
  struct Point {
    std::int64_t instant;
    std::int64_t offset;
  };

  std::deque<Point> points_;  ///< Ascending; between them the offset is linear.
  std::int64_t error_ = 0;
  std::int64_t measured_ = 0;
  bool has_been_used_ = false;
};

}  // namespace hvdrun
