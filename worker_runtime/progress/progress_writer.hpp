// The writing side of the progress page.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "common/memory_file.hpp"
#include "worker_runtime/negotiation/requests.hpp"
#include "worker_runtime/protocol/progress_page.hpp"
#include "worker_runtime/tracing/recorder.hpp"

namespace hvd::detail {

/// What concerns the whole rank. Safe from any thread.
class ProgressWriter : public std::enable_shared_from_this<ProgressWriter>, common::NonMovable {
 public:
  /// On an empty page that the agent holds, or else on one of its own. With a trace page, it has a recorder.
  explicit ProgressWriter(const common::UniqueFd& page_file, const common::UniqueFd& trace_file = {});

  const protocol::ProgressPage& page() const { return page_; }
  Recorder* recorder() const { return recorder_.get(); }

  /// Of the communicators that have an error which the program has not been thrown.
  void count_unreported_errors(int change);

  /// Throws UsageError if a step is open.
  void begin_step();
  /// A step that an exception has ended does not count.
  void end_step(bool completed, std::size_t samples = 0);
  bool in_step() const { return page_.step_began.get() != 0; }
  bool times_waits() const { return times_all_waits_.load(std::memory_order_relaxed) || in_step(); }
  void time_all_waits() { times_all_waits_ = true; }
  /// Time spent on other ranks' account.
  void add_wait(protocol::Instant began) { waited_ns_ += protocol::precise_instant() - began; }
  std::int64_t waited_ns() const { return waited_ns_; }
  /// After a wait that no limit applies to.
  void restart_step_clock();

  /// The next step has the first one's allowance again, and what was lost is forgotten.
  void begin_generation();

  void begin_long_phase();
  void end_long_phase();

  /// The first call of each stands.
  void note_gone(int rank);
  void note_peer_lost(std::string_view kind, std::string_view name, bool shows_name);

 private:
  friend class GroupProgressWriter;

  common::Mapping mapping_;
  protocol::ProgressPage& page_;
  std::mutex mutex_;
  std::unique_ptr<Recorder> recorder_;
  std::atomic<bool> times_all_waits_ = false;
  std::atomic<std::int64_t> waited_ns_ = 0;
  std::int64_t waited_before_step_ns_ = 0;
  std::atomic<std::uint64_t> operations_finished_ = 0;
};

/// One group's pending and finished operations. One thread at a time calls it. What the page has no room for is left
/// out.
class GroupProgressWriter : common::NonMovable {
 public:
  using Entry = int;
  static constexpr Entry kUnlisted = -1;

  GroupProgressWriter(ProgressWriter& progress_writer, int id);
  ~GroupProgressWriter();

  ProgressWriter& rank_writer() const { return progress_writer_; }

  Entry add(const Request& request);
  /// `key` is the same for a send and its recv. `peer` is a rank of the job; nothing stands for any.
  Entry add_point_to_point(std::string_view label, std::string_view key, std::optional<int> peer);
  /// A wait of the runtime's own, whose time only starts to count after `allowance_ns`.
  Entry add_wait(std::string_view label, bool in_untimed_wait, std::int64_t allowance_ns = 0);
  void set_awaited(Entry entry, bool awaited);
  void mark_begun(Entry entry);
  void restart_clock(Entry entry);
  void remove(Entry entry);
  /// Unlike the rest, these two are safe beside other calls.
  void publish_gpu_wait(protocol::GpuWait wait);
  void note_gone(int rank);
  void note_finished(const Request& request);
  void note_peer_lost(const Request& request);

 private:
  struct NewEntry {
    std::string_view kind;
    std::string_view name;  ///< Entries with one name match.
    bool shows_name = false;
    bool in_untimed_wait = false;
    std::optional<int> peer;
    std::int64_t allowance_ns = 0;
  };

  Entry occupy(const NewEntry& contents);

  ProgressWriter& progress_writer_;
  protocol::GroupPage* page_ = nullptr;
  std::vector<Entry> free_entries_;
  std::size_t finished_ = 0;
};

/// Shows a wait of the runtime's own for as long as it lives.
class PublishedWait : common::NonMovable {
 public:
  PublishedWait(GroupProgressWriter& progress_writer, std::string_view label, bool in_untimed_wait,
                std::int64_t allowance_ns = 0)
      : progress_writer_(progress_writer), entry_(progress_writer.add_wait(label, in_untimed_wait, allowance_ns)) {}
  ~PublishedWait() { progress_writer_.remove(entry_); }

 private:
  GroupProgressWriter& progress_writer_;
  GroupProgressWriter::Entry entry_;
};

}  // namespace hvd::detail
