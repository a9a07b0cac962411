#include "worker_runtime/protocol/progress_page.hpp"

#include <algorithm>
#include <cstring>
#include <ctime>
#include <map>
#include <span>

#include "common/text.hpp"

namespace hvd::protocol {
namespace {

constexpr std::size_t kLabelHeadBytes = 3;
constexpr std::size_t kOperationsShown = 4;

Instant read_clock(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return Instant{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

double seconds_between(Instant then, Instant now) {
  return then <= 0 ? kLongAgo : static_cast<double>(std::max<Instant>(now - then, 0)) / 1e9;
}

template <class Array>
auto touched_part(const Array& entries, std::size_t count) {
  return std::span(entries).first(std::min(count, entries.size()));
}

StepProgress read_steps(const ProgressPage& page, Instant now) {
  StepProgress steps{.done = page.steps_done.get(),
                     .mean = static_cast<double>(page.mean_step_ns.get()) / 1e9,
                     .mean_busy = static_cast<double>(page.mean_busy_ns.get()) / 1e9};
  // In this order, a first step that ends meanwhile is not taken for a later one.
  steps.since_first = seconds_between(page.first_step_ended.get(), now);
  steps.is_first = steps.since_first == kLongAgo;
  if (const Instant began = page.step_began.get(); began > 0) steps.current = seconds_between(began, now);
  steps.since_last = seconds_between(page.last_step_ended.get(), now);
  return steps;
}

PendingOperation read_operation(const PendingSlot& slot, double seconds) {
  const int peer = slot.peer_plus_one.get();
  return {.label = slot.label.get(),
          .key = slot.key.get(),
          .seconds = seconds,
          .awaited = slot.awaited.get(),
          .begun = slot.begun.get(),
          .by_main_thread = slot.by_main_thread.get(),
          .peer = peer > 0 ? std::optional(peer - 1) : std::nullopt,
          .sequence = slot.sequence.get(),
          .arguments = slot.label.arguments()};
}

GroupProgress read_group(const GroupPage& page, Instant now, bool is_polled) {
  GroupProgress group{.id = page.id.get(),
                      .has_unlisted = page.unlisted.get() > 0,
                      .gpu_wait = std::min(page.gpu_wait.get(), GpuWait::last),
                      .spans_job = page.spans_job.get(),
                      .submitted = page.submitted.get()};
  if (const int gone = page.gone_member_plus_one.get(); gone > 0) group.gone_member = gone - 1;
  std::vector<std::tuple<bool, Instant, const PendingSlot*>> waits;
  for (const PendingSlot& slot : touched_part(page.pending, page.slots_touched.get())) {
    const Instant since = slot.since.get();
    if (since <= 0 || (slot.polled.get() && !is_polled)) continue;
    if (const std::int64_t failed_after = slot.failed_after_ns.get(); failed_after > 0) {
      group.failed = read_operation(slot, static_cast<double>(failed_after) / 1e9);
    } else if (slot.in_untimed_wait.get()) {
      group.in_untimed_wait = true;
    } else {
      group.keys.push_back(slot.key.get());
      waits.emplace_back(!slot.awaited.get(), since, &slot);
    }
  }
  std::sort(group.keys.begin(), group.keys.end());
  std::sort(waits.begin(), waits.end());
  for (const auto& [unawaited, since, slot] : touched_part(waits, kOperationsShown)) {
    group.oldest.push_back(read_operation(*slot, seconds_between(since, now)));
  }
  return group;
}

}  // namespace

Instant precise_instant() { return read_clock(CLOCK_MONOTONIC); }
Instant coarse_instant() { return read_clock(CLOCK_MONOTONIC_COARSE); }

void OperationLabel::set(std::string_view kind, std::string_view name, bool can_have_name) {
  std::array<char, kWords * sizeof(std::uint64_t)> bytes;
  kind = kind.substr(0, kMaxKindBytes);
  const std::size_t kept = std::min(name.size(), bytes.size() - kLabelHeadBytes - kind.size());
  const Form form = !can_have_name ? kBare : name.empty() ? kUnnamed : kept == name.size() ? kNamed : kCut;
  const std::size_t last_word = (kLabelHeadBytes + kind.size() + kept - 1) / sizeof(std::uint64_t);
  std::memset(&bytes[last_word * sizeof(std::uint64_t)], 0, sizeof(std::uint64_t));
  bytes[0] = static_cast<char>(form);
  bytes[1] = static_cast<char>(kind.size());
  bytes[2] = static_cast<char>(kept);
  kind.copy(bytes.data() + kLabelHeadBytes, kind.size());
  name.copy(bytes.data() + kLabelHeadBytes + kind.size(), kept, name.size() - kept);
  for (std::size_t i = 0; i <= last_word; ++i) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[i * sizeof word], sizeof word);
    words_[i].set(word);
  }
}

OperationLabel::Parts OperationLabel::parts() const {
  std::array<std::uint64_t, kWords> words{};
  std::transform(words_.begin(), words_.end(), words.begin(), [](const auto& word) { return word.get(); });
  const std::string_view bytes(reinterpret_cast<const char*>(words.data()), sizeof words);
  const std::size_t kind_size = std::min<std::size_t>(static_cast<std::uint8_t>(bytes[1]), kMaxKindBytes);
  return {static_cast<std::uint8_t>(bytes[0]), common::printable(bytes.substr(kLabelHeadBytes, kind_size)),
          std::string(bytes.substr(kLabelHeadBytes + kind_size, static_cast<std::uint8_t>(bytes[2])))};
}

std::string OperationLabel::get() const {
  const auto [form, kind, name] = parts();
  if (form == kBare || form == kWithArguments) return kind;
  if (form == kUnnamed) return "an unnamed " + kind;
  return kind + " " + common::quote(form == kCut ? "..." + name : name);
}

std::string OperationLabel::arguments() const {
  const Parts own = parts();
  return own.form == kWithArguments ? common::printable(own.name) : "";
}

bool PythonSample::is_stale() const { return seconds_between(taken_at.get(), precise_instant()) > kStaleSeconds; }

std::string PythonSample::stack() const {
  const auto& text = stacks[count.get() % stacks.size()];
  return {text.begin(), std::ranges::find(text, '\0')};
}

const PendingOperation* Progress::longest_wait() const {
  const PendingOperation* longest = nullptr;
  for (const GroupProgress& group : groups) {
    for (const PendingOperation& operation : group.oldest) {
      if (longest == nullptr || operation.seconds > longest->seconds) longest = &operation;
    }
  }
  return longest;
}

Progress read_progress(const ProgressPage& page, bool has_ended) {
  const Instant now = precise_instant();
  Progress progress{.steps = read_steps(page, now)};
  progress.has_unreported_error = page.unreported_errors.get() > 0;
  progress.since_long_phase = page.long_phases.get() > 0 ? 0 : seconds_between(page.long_phase_ended.get(), now);
  std::map<std::uint64_t, const OperationLabel*> finished;
  for (const GroupPage& group : touched_part(page.groups, page.groups_touched.get())) {
    if (!group.in_use.get()) continue;
    progress.groups.push_back(read_group(group, now, has_ended || !page.python.is_stale()));
    for (const FinishedSlot& slot : group.finished) {
      if (slot.order.get() > 0) finished.emplace(slot.order.get(), &slot.label);
      if (finished.size() > kOperationsShown) finished.erase(finished.begin());
    }
  }
  for (const auto& entry : finished) progress.finished.push_back(entry.second->get());
  if (const Instant lost_at = page.peer_lost_at.get(); lost_at > 0) {
    const int gone = page.first_gone_plus_one.get();
    progress.peer_loss = {page.lost_in.get(), gone > 0 ? std::optional(gone - 1) : std::nullopt,
                          seconds_between(lost_at, now)};
  }
  return progress;
}

}  // namespace hvd::protocol
