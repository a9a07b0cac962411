// The memory in which a worker shows how far it has come, and which its agent reads, also while the worker is frozen.
//
// Nothing is locked. An entry that changes while it is read can come out garbled, but then it is too young to matter.
// The reader trusts no count and no text. The layout is part of the worker protocol, and the Python hook's pages.py has
// it too. All zeros is an empty page, and only the parts in use take memory.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "worker_runtime/protocol/progress.hpp"

namespace hvd::protocol {

/// A value that one process writes and another reads.
template <class T>
class Published {
 public:
  void set(T value) { value_.store(value, std::memory_order_release); }
  T get() const { return value_.load(std::memory_order_acquire); }

 private:
  static_assert(std::atomic<T>::is_always_lock_free);
  std::atomic<T> value_;
};

/// Nanoseconds on the host's monotonic clock; 0 for never.
using Instant = std::int64_t;
Instant precise_instant();
/// Up to a few milliseconds behind, and several times cheaper.
Instant coarse_instant();

/// An operation's kind and name. A long name keeps its end, which is what tells a model's layers apart.
class OperationLabel {
 public:
  void set(std::string_view kind, std::string_view name, bool can_have_name);
  std::string get() const;
  /// See PendingOperation.
  std::string arguments() const;

 private:
  enum Form : std::uint8_t { kBare, kUnnamed, kNamed, kCut, kWithArguments };
  struct Parts {
    std::uint8_t form;
    std::string kind;
    std::string name;
  };
  static constexpr std::size_t kMaxKindBytes = 60;
  static constexpr std::size_t kWords = 14;
  Parts parts() const;

  /// A byte each for the form and the two lengths, then the two texts.
  std::array<Published<std::uint64_t>, kWords> words_;
};

struct PendingSlot {
  Published<Instant> since;  ///< 0 while the slot is free. Written last.
  Published<std::uint32_t> key;
  Published<int> peer_plus_one;
  Published<bool> awaited;
  Published<bool> by_main_thread;
  Published<bool> begun;
  Published<bool> in_untimed_wait;
  Published<bool> polled;  ///< Its end shows only in the next sample, so it counts only while samples are taken.
  Published<std::uint64_t> sequence;
  Published<std::int64_t> failed_after_ns;  ///< Above 0 once it has failed.
  OperationLabel label;
};

struct FinishedSlot {
  Published<std::uint64_t> order;  ///< Counts through all groups, from 1.
  OperationLabel label;
};

struct GroupPage {
  Published<bool> in_use;
  Published<bool> spans_job;
  Published<int> id;
  Published<std::uint32_t> slots_touched;
  Published<std::uint32_t> unlisted;
  Published<GpuWait> gpu_wait;
  Published<int> gone_member_plus_one;
  Published<std::uint64_t> submitted;
  std::array<FinishedSlot, 4> finished;
  std::array<PendingSlot, 1024> pending;
};

/// What a thread of the Python hook writes a few times a second, while it can get the GIL.
struct PythonSample {
  static constexpr double kStaleSeconds = 1;

  Published<Instant> taken_at;
  Published<std::uint32_t> count;  ///< The newest stack is at this index, modulo 2.
  /// The main thread's, as Python's faulthandler prints one, and then a NUL.
  std::array<std::array<char, 16384>, 2> stacks;

  bool is_stale() const;
  std::string stack() const;
};

struct ProgressPage {
  Published<std::uint64_t> steps_done;
  Published<Instant> step_began;  ///< 0 between steps.
  Published<Instant> first_step_ended;
  Published<Instant> last_step_ended;
  Published<std::int64_t> mean_step_ns;
  Published<std::int64_t> mean_busy_ns;
  Published<int> long_phases;
  Published<Instant> long_phase_ended;

  Published<int> unreported_errors;
  Published<int> first_gone_plus_one;
  Published<Instant> peer_lost_at;
  OperationLabel lost_in;

  PythonSample python;

  Published<std::uint32_t> groups_touched;
  std::array<GroupPage, 256> groups;
};

/// With `has_ended`, the writer has gone, and its last sample stands however old it is.
Progress read_progress(const ProgressPage& page, bool has_ended = false);

}  // namespace hvd::protocol
