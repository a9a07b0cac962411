// The messages that carry the workers' records to the driver. Times are nanoseconds; instants are on the driver's
// monotonic clock.
#pragma once

#include <optional>

#include "launcher/base/namespace.hpp"
#include "worker_runtime/protocol/trace.hpp"

namespace hvdrun::wire {

struct Tracing {
  bool timeline = false;
  bool cycles = false;
  bool profile = false;
  int operator_steps = 0;  ///< For PyTorch's profiler to sample.

  bool is_on() const { return timeline || profile; }
};

/// The driver sends it back at once, with its own time.
struct ClockCheck {
  std::int64_t agent_time = 0;
  std::int64_t driver_time = 0;
};

/// What a worker was in the middle of when it ended.
struct Unfinished {
  std::string label;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// What one session has recorded since its last chunk.
struct TraceChunk {
  int worker = 0;
  int session = 0;
  std::vector<protocol::SpanName> new_names;
  std::vector<protocol::Span> spans;
  protocol::Totals totals;
  std::vector<protocol::Tally> tallies;  ///< By name. Only now and then, and in the last.
  std::vector<Unfinished> unfinished;
  bool is_last = false;
  bool is_from_hook = false;
  bool wants_receipt = false;  ///< The worker waits until it has been written.
};

/// That many spans have been written, so that many more may be sent.
struct TraceCredit {
  std::uint32_t spans = 0;
  std::optional<int> receipt_for{};  ///< A worker.
};

}  // namespace hvdrun::wire
