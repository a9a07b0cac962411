// The memory through which a worker hands its records to its agent, which holds it, so that they outlive a crash.
//
// One writer and one reader, which trusts no count and no text. The layout is part of the worker protocol, and the
// Python hook's pages.py has it too. All zeros is an empty page, and only the parts in use take memory.
#pragma once

#include "worker_runtime/protocol/progress_page.hpp"
#include "worker_runtime/protocol/trace.hpp"

namespace hvd::protocol {

/// Written once, before the count that includes it.
struct NameSlot {
  std::uint8_t role;
  std::uint8_t kind_bytes;
  std::uint8_t text_bytes;
  std::array<char, 253> kind_and_text;
};

struct TallySlot {
  Published<std::uint64_t> calls;
  Published<std::int64_t> time;
  Published<std::int64_t> transfer;
};

/// A section or a wait that has begun.
struct OpenSlot {
  Published<Instant> began;  ///< 0 while the slot is free. Written last.
  Published<std::uint16_t> name;
};

struct TracePage {
  static constexpr std::size_t kNames = 8192;
  static constexpr std::size_t kSpans = 65536;

  // The agent's.
  Published<bool> wants_spans;
  Published<bool> wants_cycles;
  Published<std::uint64_t> spans_read;

  // The worker's.
  alignas(64) Published<std::uint64_t> spans_written;
  Published<std::uint32_t> name_count;
  Published<std::int32_t> rank;
  Published<Instant> first;
  Published<Instant> last;
  Published<std::int64_t> reading;
  Published<std::int64_t> waiting;
  Published<std::uint64_t> steps;
  Published<std::uint64_t> samples;
  Published<std::uint64_t> dropped;
  Published<std::int64_t> forward;
  Published<std::int64_t> backward;
  Published<std::int64_t> optimizer;
  Published<std::uint64_t> operator_steps;

  Published<Instant> waiting_since;  ///< Not yet in the sum; 0 while the rank does something else.
  Published<Instant> reading_since;

  std::array<OpenSlot, 64> open;
  std::array<NameSlot, kNames> names;
  std::array<TallySlot, kNames> tallies;
  std::array<Span, kSpans> ring;
};

/// The agent's side.
class TraceReader {
 public:
  explicit TraceReader(TracePage& page) : page_(page) {}

  /// The oldest, up to `most`. Call take_names() next: every span's name is among those taken by then.
  std::vector<Span> take_spans(std::size_t most);
  /// Those that are new since the last call.
  std::vector<SpanName> take_names();
  /// Of the names that have been taken.
  std::vector<Tally> tallies() const;
  Totals totals() const;
  /// Once the writer has gone. Adds what it was in the middle of to the sums, and returns the sections among that.
  std::vector<std::pair<std::string, Instant>> settle(Instant now, bool is_in_step);

 private:
  SpanName name_at(std::size_t index) const;

  TracePage& page_;
  std::uint64_t spans_read_ = 0;
  std::size_t names_read_ = 0;
};

}  // namespace hvd::protocol
