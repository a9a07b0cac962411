#pragma once

#include <cstdint>
#include <deque>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// From this host's monotonic clock to the driver's, in nanoseconds.
///
/// A round trip shows the offset to within half of its own length, so the quickest counts. An instant keeps the image
/// that it was once given, and corrections are spread over the time to come: what was nested stays so.
class ClockMap {
 public:
  void add_round_trip(std::int64_t sent, std::int64_t driver_time, std::int64_t received);
  /// For an instant up to now. 0 stays 0.
  std::int64_t operator()(std::int64_t instant);

 private:
  struct Knot {
    std::int64_t instant;
    std::int64_t offset;
  };

  std::deque<Knot> knots_;  ///< Ascending; between them the offset is linear.
  std::int64_t error_ = 0;
  std::int64_t measured_ = 0;
  bool has_been_used_ = false;
};

}  // namespace hvdrun
