#include "launcher/agent/monitor/clock_map.hpp"

#include <algorithm>
#include <cstdlib>

namespace hvdrun {
namespace {

/// Quartz clocks drift apart by less than one part in this many.
constexpr std::int64_t kDriftDivisor = 10'000;
/// A correction changes the lengths of spans by at most one part in this many.
constexpr std::int64_t kSlewDivisor = 1'000;
constexpr std::size_t kMaxPoints = 1 << 16;

}  // namespace

void ClockMap::add_round_trip(std::int64_t sent, std::int64_t driver_time, std::int64_t received) {
  const std::int64_t error = (received - sent) / 2;
  const std::int64_t offset = driver_time - (sent + error);
  if (!points_.empty() && error >= error_ + (received - measured_) / kDriftDivisor) return;
  error_ = error;
  measured_ = received;
  if (!has_been_used_ || points_.empty()) {
    points_ = {{received, offset}};
    return;
  }
  const std::int64_t present = (*this)(received)-received;
  // The offset is corrected only by as much as it is certainly wrong.
  const std::int64_t corrected = std::clamp(present, offset - error, offset + error);
  if (corrected == present) return;
  while (!points_.empty() && points_.back().instant >= received) points_.pop_back();
  points_.push_back({received, present});
  points_.push_back({received + std::abs(corrected - present) * kSlewDivisor, corrected});
  while (points_.size() > kMaxPoints) points_.pop_front();
}

std::int64_t ClockMap::operator()(std::int64_t instant) {
  if (instant == 0 || points_.empty()) return instant;
  has_been_used_ = true;
  if (instant >= points_.back().instant) return instant + points_.back().offset;
  const auto after = std::ranges::upper_bound(points_, instant, {}, &Point::instant);
  if (after == points_.begin()) return instant + after->offset;
  const Point& before = *(after - 1);
  const std::int64_t gap = after->offset - before.offset;
  const std::int64_t done = std::min((instant - before.instant) / kSlewDivisor, std::abs(gap));
  return instant + before.offset + (gap < 0 ? -done : done);
}

}  // namespace hvdrun
