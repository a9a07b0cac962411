#include "worker_runtime/tracing/recorder.hpp"

#include <unistd.h>

#include <algorithm>
#include <hvd/error.hpp>
#include <utility>
#include "common/thread_id.hpp"

namespace hvd::detail {
namespace {

using protocol::TracePage;

/// For the runtime's own labels, and the names that stand for all others.
constexpr std::size_t kSpareNames = 128;
/// Steps and sections give a timeline its shape, so a flood of collectives cannot take all of the ring.
constexpr std::size_t kReservedSpans = TracePage::kSpans / 8;

template <class T>
void add(protocol::Published<T>& sum, std::type_identity_t<T> more) {
  sum.set(sum.get() + more);
}

std::uint64_t thread_number() {
  thread_local const pid_t number = common::thread_id();
  return number;
}

}  // namespace

Recorder::Recorder(const common::UniqueFd& page_file)
    : mapping_(page_file.get(), sizeof(TracePage)), page_(mapping_.as<TracePage>()) {}

Recorder::Name Recorder::name(Role role, std::string_view kind, std::string_view text) {
  const Lock lock(mutex_);
  return find_or_add(role, kind, text);
}

Recorder::Name Recorder::find_or_add(Role role, std::string_view kind, std::string_view text) {
  const std::size_t room = sizeof(protocol::NameSlot::kind_and_text) - kind.size();
  text.remove_prefix(text.size() - std::min(text.size(), room));
  const auto find = [&] {
    return names_.find(key_.assign(1, static_cast<char>(role)).append(kind).append(1, '\0').append(text));
  };
  auto found = find();
  const bool is_user_s = role == Role::collective || role == Role::section || role == Role::reading;
  if (found == names_.end() && is_user_s && names_.size() >= TracePage::kNames - kSpareNames) {
    text = "(further names)";
    found = find();
  }
  if (found != names_.end()) return found->second;
  const auto name = static_cast<Name>(names_.size());
  protocol::NameSlot& slot = page_.names.at(name);
  slot = {static_cast<std::uint8_t>(role), static_cast<std::uint8_t>(kind.size()),
          static_cast<std::uint8_t>(text.size())};
  std::copy(text.begin(), text.end(), std::copy(kind.begin(), kind.end(), slot.kind_and_text.begin()));
  names_.emplace(key_, name);
  page_.name_count.set(name + 1U);
  return name;
}

void Recorder::write(protocol::Span span, bool may_use_reserve) {
  if (!wants_spans_) return;
  const std::uint64_t written = page_.spans_written.get();
  if (written - page_.spans_read.get() >= TracePage::kSpans - (may_use_reserve ? 0 : kReservedSpans)) {
    return add(page_.dropped, 1);
  }
  span.rank = page_.rank.get();
  page_.ring[written % TracePage::kSpans] = span;
  page_.spans_written.set(written + 1);
}

void Recorder::extend_recorded_time(Instant begin, Instant end) {
  if (page_.first.get() == 0 || begin < page_.first.get()) page_.first.set(begin);
  if (end > page_.last.get()) page_.last.set(end);
}

void Recorder::count(Name name, std::int64_t time) {
  add(page_.tallies[name].calls, 1);
  add(page_.tallies[name].time, time);
}

Recorder::Instant Recorder::account_elapsed() {
  const Instant now = protocol::precise_instant();
  if (const Instant since = page_.waiting_since.get()) add(page_.waiting, now - since);
  if (const Instant since = page_.reading_since.get()) add(page_.reading, now - since);
  extend_recorded_time(now, now);
  return now;
}

void Recorder::publish_activity(Instant now) {
  page_.waiting_since.set(waiters_ > 0 ? now : 0);
  page_.reading_since.set(waiters_ == 0 && readers_.contains(stepping_thread_) ? now : 0);
}

Recorder::Instant Recorder::publish_begun(Name name, Instant now) {
  publish_activity(now);
  auto* slot = std::ranges::find_if(page_.open, [](const protocol::OpenSlot& one) { return one.began.get() == 0; });
  if (slot == page_.open.end()) return now;
  slot->name.set(name);
  slot->began.set(now);
  return now;
}

void Recorder::publish_ended(Name name, Instant began, Instant now) {
  publish_activity(now);
  auto* slot = std::ranges::find_if(
      page_.open, [&](const protocol::OpenSlot& one) { return one.began.get() == began && one.name.get() == name; });
  if (slot != page_.open.end()) slot->began.set(0);
}

void Recorder::switch_timeline(std::string_view path, bool mark_cycles) {
  if (path.size() > sizeof(protocol::NameSlot::kind_and_text)) throw UsageError("a timeline's path can have 253 bytes");
  const Instant now = protocol::precise_instant();
  const Lock lock(mutex_);
  const std::uint64_t dropped = page_.dropped.get();
  const bool has_room = path.empty() || names_.size() < TracePage::kNames - kSpareNames / 2;
  if (has_room) write({.begin = now, .end = now, .name = find_or_add(Role::timeline_switch, "", path)}, true);
  if (!has_room || page_.dropped.get() != dropped) throw UsageError("the timeline's buffer is full");
  wants_cycles_ = mark_cycles;
}

void Recorder::mark_cycle() {
  if (!wants_cycles_) return;
  const Instant now = protocol::precise_instant();
  const Lock lock(mutex_);
  write({.begin = now, .end = now, .name = find_or_add(Role::cycle, "", "")}, false);
}

void Recorder::add_activity(std::string_view label, Instant begin, Instant end, std::size_t bytes) {
  const Lock lock(mutex_);
  write({.begin = begin, .end = end, .amount = bytes, .name = find_or_add(Role::activity, "", label)}, false);
}

void Recorder::add_collective(const protocol::Span& span) {
  const Lock lock(mutex_);
  count(span.name, 0);
  extend_recorded_time(span.begin, span.end);
  write(span, span.failed != 0);
}

void Recorder::add_transfer(Name collective, std::int64_t time) {
  const Lock lock(mutex_);
  add(page_.tallies[collective].transfer, time);
}

Recorder::Instant Recorder::begin_wait(Name name) {
  const Lock lock(mutex_);
  const Instant now = account_elapsed();
  ++waiters_;
  return publish_begun(name, now);
}

void Recorder::end_wait(Name name, Instant began, bool is_collective) {
  const Lock lock(mutex_);
  const Instant now = account_elapsed();
  --waiters_;
  publish_ended(name, began, now);
  if (is_collective) return add(page_.tallies[name].time, now - began);
  count(name, now - began);
  write({.begin = began, .end = now, .amount = thread_number(), .name = name}, true);
}

void Recorder::begin_step() {
  const Lock lock(mutex_);
  const Instant now = account_elapsed();
  stepping_thread_ = std::this_thread::get_id();
  publish_activity(now);
}

void Recorder::end_step(Instant began, Instant ended, bool completed, std::size_t samples) {
  const Lock lock(mutex_);
  extend_recorded_time(began, ended);
  write({.begin = began,
         .end = ended,
         .amount = page_.steps.get() + 1,
         .name = find_or_add(Role::step, "", ""),
         .failed = static_cast<std::uint16_t>(completed ? 0 : 1)},
        true);
  if (!completed) return;
  add(page_.steps, 1);
  add(page_.samples, samples);
}

Recorder::Instant Recorder::begin_section(Name name, bool reads) {
  const Lock lock(mutex_);
  const Instant now = account_elapsed();
  if (reads) ++readers_[std::this_thread::get_id()];
  return publish_begun(name, now);
}

void Recorder::end_section(Name name, Instant began, bool reads) {
  const Lock lock(mutex_);
  const Instant now = account_elapsed();
  const auto reader = reads ? readers_.find(std::this_thread::get_id()) : readers_.end();
  if (reader != readers_.end() && --reader->second == 0) readers_.erase(reader);
  publish_ended(name, began, now);
  count(name, now - began);
  write({.begin = began, .end = now, .amount = thread_number(), .name = name}, true);
}

}  // namespace hvd::detail
