// The writing side of the trace page. It exists only with a timeline or a profile, so a null pointer is their whole
// cost otherwise. A record is a few stores: the agent and the driver do the rest.
#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>

#include "common/memory_file.hpp"
#include "worker_runtime/protocol/trace_page.hpp"

namespace hvd::detail {

/// Safe from any thread.
class Recorder : common::NonMovable {
 public:
  using Name = std::uint16_t;
  using Instant = protocol::Instant;
  using Role = protocol::SpanRole;

  explicit Recorder(const common::UniqueFd& page_file);

  void set_rank(int rank) { page_.rank.set(rank); }
  bool wants_spans() const { return wants_spans_; }
  /// A long text keeps its end. When the page is full, new texts share one name for each role and kind.
  Name name(Role role, std::string_view kind, std::string_view text);

  /// Throws UsageError if the path or the page has no room.
  void switch_timeline(std::string_view path, bool mark_cycles);
  void mark_cycle();
  void add_activity(std::string_view label, Instant begin, Instant end, std::size_t bytes);
  /// `span` has all but the rank.
  void add_collective(const protocol::Span& span);
  void add_transfer(Name collective, std::int64_t time);

  /// While any thread is between these two, the rank counts as waiting for peers.
  Instant begin_wait(Name name);
  void end_wait(Name name, Instant began, bool is_collective);

  /// The thread that marks the steps is the one whose reading holds the training up.
  void begin_step();
  void end_step(Instant began, Instant ended, bool completed, std::size_t samples);

  Instant begin_section(Name name, bool reads);
  void end_section(Name name, Instant began, bool reads);

 private:
  using Lock = std::lock_guard<std::mutex>;

  Name find_or_add(Role role, std::string_view kind, std::string_view text);
  void write(protocol::Span span, bool may_use_reserve);
  void extend_recorded_time(Instant begin, Instant end);
  void count(Name name, std::int64_t time);
  /// Adds the time since the last change to what the rank was doing.
  Instant account_elapsed();
  /// These two follow account_elapsed() and the change.
  Instant publish_begun(Name name, Instant now);
  void publish_ended(Name name, Instant began, Instant now);
  void publish_activity(Instant now);

  common::Mapping mapping_;
  protocol::TracePage& page_;
  const bool wants_spans_ = page_.wants_spans.get();
  std::atomic<bool> wants_cycles_ = page_.wants_cycles.get();

  std::mutex mutex_;
  std::unordered_map<std::string, Name> names_;
  std::string key_;
  std::thread::id stepping_thread_ = std::this_thread::get_id();
  std::unordered_map<std::thread::id, int> readers_;  ///< Their open sections.
  int waiters_ = 0;
};

/// Puts a stage of a transfer on the timeline, for as long as it lives. The label must outlive it.
class Activity : common::NonMovable {
 public:
  Activity(Recorder* recorder, std::string_view label, std::size_t bytes)
      : recorder_(recorder != nullptr && recorder->wants_spans() && !label.empty() ? recorder : nullptr),
        label_(label),
        bytes_(bytes),
        began_(recorder_ != nullptr ? protocol::precise_instant() : 0) {}
  ~Activity() {
    if (recorder_ != nullptr) recorder_->add_activity(label_, began_, protocol::precise_instant(), bytes_);
  }

 private:
  Recorder* recorder_;
  std::string_view label_;
  std::size_t bytes_;
  protocol::Instant began_;
};

/// Records a wait of the runtime's own, for as long as it lives.
class RecordedWait : common::NonMovable {
 public:
  RecordedWait(Recorder* recorder, std::string_view label)
      : recorder_(recorder),
        name_(recorder != nullptr ? recorder->name(Recorder::Role::wait, "", label) : 0),
        began_(recorder != nullptr ? recorder->begin_wait(name_) : 0) {}
  ~RecordedWait() {
    if (recorder_ != nullptr) recorder_->end_wait(name_, began_, false);
  }

 private:
  Recorder* recorder_;
  Recorder::Name name_;
  protocol::Instant began_;
};

}  // namespace hvd::detail
