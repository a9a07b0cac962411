// What a worker records for the timeline and the profile, as plain values. Times are nanoseconds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace hvd::protocol {

enum class SpanRole : std::uint8_t {
  collective,
  activity,  ///< A stage of a transfer, under Horovod's name for it.
  section,
  reading,  ///< A section that reads data.
  wait,     ///< One of the runtime's own, for peers.
  step,
  cycle,
  torch_operator,   ///< Only a tally, of the time that PyTorch's profiler gives it without its children.
  timeline_switch,  ///< Its text is the file for the worker's later spans, or empty for none.
  last = timeline_switch
};

struct SpanName {
  SpanRole role = SpanRole::section;
  std::string kind;  ///< Of a collective: "allreduce".
  std::string text;
};

struct Span {
  static constexpr bool kIsAllIntegers = true;

  std::int64_t begin = 0;
  std::int64_t agreed = 0;  ///< When a collective's negotiation ended; 0 if it never did.
  std::int64_t end = 0;
  std::uint64_t amount = 0;  ///< Bytes; of a step its number; of a section or a wait its thread.
  std::int32_t rank = 0;
  std::uint16_t name = 0;  ///< Names count from 0, in the order of their first use.
  std::uint16_t failed = 0;
};

/// Sums over a session, of one name.
struct Tally {
  std::uint64_t calls = 0;
  std::int64_t time = 0;  ///< Of a collective: while a caller was blocked in it.
  std::int64_t transfer = 0;
};

/// Sums over a session.
struct Totals {
  std::int32_t rank = 0;   ///< The latest.
  std::int64_t first = 0;  ///< From here to `last` is the recorded time; 0 before any.
  std::int64_t last = 0;
  std::int64_t reading = 0;
  std::int64_t waiting = 0;
  std::uint64_t steps = 0;
  std::uint64_t samples = 0;
  std::uint64_t dropped = 0;  ///< Spans for which there was no room.
  // Of a PyTorch script. Each moment counts for one of these, or as reading or waiting.
  std::int64_t forward = 0;
  std::int64_t backward = 0;
  std::int64_t optimizer = 0;
  std::uint64_t operator_steps = 0;  ///< Those that PyTorch's profiler has sampled.
};

}  // namespace hvd::protocol
