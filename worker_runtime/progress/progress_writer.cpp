#include "worker_runtime/progress/progress_writer.hpp"

#include <algorithm>
#include <hvd/error.hpp>
#include "common/thread_id.hpp"

namespace hvd::detail {
namespace {

using protocol::Instant;

/// The second step replaces the first, which is not typical.
void update_mean(protocol::Published<std::int64_t>& mean, std::int64_t sample, bool restarts) {
  mean.set(restarts ? sample : mean.get() + (sample - mean.get()) / 4);
}

}  // namespace

ProgressWriter::ProgressWriter(const common::UniqueFd& page_file, const common::UniqueFd& trace_file)
    : mapping_(page_file ? page_file.get()
                         : common::create_memory_file("hvd-progress", sizeof(protocol::ProgressPage)).get(),
               sizeof(protocol::ProgressPage)),
      page_(mapping_.as<protocol::ProgressPage>()),
      recorder_(trace_file ? std::make_unique<Recorder>(trace_file) : nullptr) {}

void ProgressWriter::count_unreported_errors(int change) {
  const std::lock_guard lock(mutex_);
  page_.unreported_errors.set(page_.unreported_errors.get() + change);
}

void ProgressWriter::begin_step() {
  const std::lock_guard lock(mutex_);
  if (in_step()) throw UsageError("a hvd::Step is open already; steps cannot nest or overlap");
  waited_before_step_ns_ = waited_ns_;
  if (recorder_) recorder_->begin_step();
  page_.step_began.set(protocol::precise_instant());
}

void ProgressWriter::end_step(bool completed, std::size_t samples) {
  const std::lock_guard lock(mutex_);
  const Instant now = protocol::precise_instant();
  const Instant began = page_.step_began.get();
  page_.step_began.set(0);
  if (recorder_ && began != 0) recorder_->end_step(began, now, completed, samples);
  if (!completed || began == 0) return;
  const bool restarts =
      page_.first_step_ended.get() == 0 || page_.first_step_ended.get() == page_.last_step_ended.get();
  update_mean(page_.mean_step_ns, now - began, restarts);
  update_mean(page_.mean_busy_ns, std::max<std::int64_t>(now - began - (waited_ns_ - waited_before_step_ns_), 0),
              restarts);
  if (page_.first_step_ended.get() == 0) page_.first_step_ended.set(now);
  page_.last_step_ended.set(now);
  page_.steps_done.set(page_.steps_done.get() + 1);
}

void ProgressWriter::restart_step_clock() {
  const std::lock_guard lock(mutex_);
  if (in_step()) page_.step_began.set(protocol::precise_instant());
}

void ProgressWriter::begin_generation() {
  const std::lock_guard lock(mutex_);
  page_.first_step_ended.set(0);
  page_.first_gone_plus_one.set(0);
  page_.peer_lost_at.set(0);
}

void ProgressWriter::begin_long_phase() {
  const std::lock_guard lock(mutex_);
  page_.long_phases.set(page_.long_phases.get() + 1);
}

void ProgressWriter::end_long_phase() {
  const std::lock_guard lock(mutex_);
  page_.long_phase_ended.set(protocol::precise_instant());
  page_.long_phases.set(page_.long_phases.get() - 1);
}

void ProgressWriter::note_gone(int rank) {
  const std::lock_guard lock(mutex_);
  if (page_.first_gone_plus_one.get() == 0) page_.first_gone_plus_one.set(rank + 1);
}

void ProgressWriter::note_peer_lost(std::string_view kind, std::string_view name, bool shows_name) {
  const std::lock_guard lock(mutex_);
  if (page_.peer_lost_at.get() != 0) return;
  page_.lost_in.set(kind, name, shows_name);
  page_.peer_lost_at.set(protocol::precise_instant());
}

GroupProgressWriter::GroupProgressWriter(ProgressWriter& progress_writer, int id) : progress_writer_(progress_writer) {
  const std::lock_guard lock(progress_writer_.mutex_);
  auto& groups = progress_writer_.page_.groups;
  auto* const free = std::find_if(groups.begin(), groups.end(), [](const auto& group) { return !group.in_use.get(); });
  if (free == groups.end()) return;
  page_ = free;
  page_->id.set(id);
  page_->spans_job.set(id == protocol::kWorldGroup);
  page_->slots_touched.set(0);
  page_->unlisted.set(0);
  page_->gone_member_plus_one.set(0);
  page_->in_use.set(true);
  const auto touched = static_cast<std::uint32_t>(free - groups.begin() + 1);
  progress_writer_.page_.groups_touched.set(std::max(progress_writer_.page_.groups_touched.get(), touched));
}

GroupProgressWriter::~GroupProgressWriter() {
  if (page_ != nullptr) page_->in_use.set(false);
}

GroupProgressWriter::Entry GroupProgressWriter::add(const Request& request) {
  const Kind kind = request.signature.kind;
  NewEntry entry{name_of(kind), request.name, can_have_name(kind), is_join_or_leave(kind)};
  if (!request.signature.on_gpu) return occupy(entry);
  const std::string label = "GPU " + std::string(entry.kind);
  entry.kind = label;
  return occupy(entry);
}

// No operation's name holds a NUL by accident, so the next two match only their own kind.

GroupProgressWriter::Entry GroupProgressWriter::add_point_to_point(std::string_view label, std::string_view key,
                                                                   std::optional<int> peer) {
  return occupy({.kind = label, .name = std::string(1, '\0').append(key), .peer = peer});
}

GroupProgressWriter::Entry GroupProgressWriter::add_wait(std::string_view label, bool in_untimed_wait,
                                                         std::int64_t allowance_ns) {
  const Entry entry = occupy({.kind = label,
                              .name = std::string(1, '\0').append(label),
                              .in_untimed_wait = in_untimed_wait,
                              .allowance_ns = allowance_ns});
  set_awaited(entry, true);
  return entry;
}

GroupProgressWriter::Entry GroupProgressWriter::occupy(const NewEntry& contents) {
  if (page_ == nullptr) return kUnlisted;
  if (free_entries_.empty()) {
    const std::uint32_t touched = page_->slots_touched.get();
    if (touched == page_->pending.size()) {
      page_->unlisted.set(page_->unlisted.get() + 1);
      return kUnlisted;
    }
    free_entries_.push_back(static_cast<Entry>(touched));
    page_->slots_touched.set(touched + 1);
  }
  const Entry entry = free_entries_.back();
  free_entries_.pop_back();
  protocol::PendingSlot& slot = page_->pending[entry];
  slot.label.set(contents.kind, contents.name, contents.shows_name);
  // Unnamed operations match in their order, so one key serves them all.
  slot.key.set(static_cast<std::uint32_t>(std::hash<std::string_view>()(contents.name)));
  slot.peer_plus_one.set(contents.peer.value_or(-1) + 1);
  slot.awaited.set(false);
  slot.begun.set(false);
  slot.in_untimed_wait.set(contents.in_untimed_wait);
  slot.since.set(protocol::coarse_instant() + contents.allowance_ns);
  return entry;
}

void GroupProgressWriter::set_awaited(Entry entry, bool awaited) {
  static thread_local const bool is_main_thread = common::thread_id() == ::getpid();
  if (entry == kUnlisted) return;
  page_->pending[entry].by_main_thread.set(is_main_thread);
  page_->pending[entry].awaited.set(awaited);
}

void GroupProgressWriter::mark_begun(Entry entry) {
  if (entry != kUnlisted) page_->pending[entry].begun.set(true);
}

void GroupProgressWriter::restart_clock(Entry entry) {
  if (entry != kUnlisted) page_->pending[entry].since.set(protocol::coarse_instant());
}

void GroupProgressWriter::publish_gpu_wait(protocol::GpuWait wait) {
  if (page_ != nullptr) page_->gpu_wait.set(wait);
}

void GroupProgressWriter::note_gone(int rank) {
  if (page_ != nullptr && page_->gone_member_plus_one.get() == 0) page_->gone_member_plus_one.set(rank + 1);
}

void GroupProgressWriter::remove(Entry entry) {
  if (page_ == nullptr) return;
  if (entry == kUnlisted) return page_->unlisted.set(page_->unlisted.get() - 1);
  page_->pending[entry].since.set(0);
  free_entries_.push_back(entry);
}

void GroupProgressWriter::note_finished(const Request& request) {
  if (page_ == nullptr) return;
  protocol::FinishedSlot& slot = page_->finished[finished_ % page_->finished.size()];
  ++finished_;
  slot.label.set(name_of(request.signature.kind), request.name, can_have_name(request.signature.kind));
  slot.order.set(++progress_writer_.operations_finished_);
}

void GroupProgressWriter::note_peer_lost(const Request& request) {
  progress_writer_.note_peer_lost(name_of(request.signature.kind), request.name, can_have_name(request.signature.kind));
}

}  // namespace hvd::detail
