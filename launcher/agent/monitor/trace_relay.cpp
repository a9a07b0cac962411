#include "launcher/agent/monitor/trace_relay.hpp"

#include <fmt/core.h>

namespace hvdrun {
namespace {

using namespace std::chrono_literals;
using protocol::TracePage;

/// Each relay briefly takes a core from one rank, which delays all ranks, so relays are as rare as the ring allows.
constexpr std::chrono::nanoseconds kMinRelayInterval = 10ms;
constexpr std::chrono::nanoseconds kMaxRelayInterval = 320ms;
/// A short program may look at its timeline at once.
constexpr std::chrono::nanoseconds kFirstRelays = 2s;
constexpr std::chrono::nanoseconds kMaxFirstRelayInterval = 40ms;
constexpr std::size_t kManySpans = TracePage::kSpans / 12;
/// Bounds how much of its profile is missing when a host is lost.
constexpr std::chrono::nanoseconds kTalliesInterval = 2s;
constexpr auto kClockCheckInterval = 1s;
constexpr int kFirstClockChecks = 8;

protocol::Instant before(protocol::Instant now, double seconds) {
  return now - static_cast<std::int64_t>(std::clamp(seconds, 0.0, 1e9) * 1e9);
}

}  // namespace

TraceRelay::Source::Source(int number)
    : session(number),
      file(create_memory_file("hvd-trace", sizeof(TracePage))),
      mapping(file.get(), sizeof(TracePage)),
      reader(mapping.as<TracePage>()) {}

TraceRelay::TraceRelay(const AgentContext& agent)
    : tracing_(agent.job.tracing),
      send_(agent.send),
      next_relay_(agent.loop),
      next_check_(agent.loop),
      credit_(agent.job.output_window / std::int64_t{sizeof(protocol::Span)}) {
  // Sent before the HostReport, so that the answer comes before the launch.
  if (tracing_.is_on()) check_clock();
}

void TraceRelay::check_clock() { send_(wire::ClockCheck{protocol::precise_instant()}); }

void TraceRelay::handle(const wire::ClockCheck& check) {
  clock_.add_round_trip(check.agent_time, check.driver_time, protocol::precise_instant());
  ++checks_;
  if (checks_ == 1) relay();
  next_check_.after(checks_ < kFirstClockChecks ? 2ms : kClockCheckInterval, [this] { check_clock(); });
}

void TraceRelay::handle(const wire::TraceCredit& credit) {
  const bool was_exhausted = credit_ <= 0;
  credit_ += credit.spans;
  if (was_exhausted) relay();
}

void TraceRelay::open(int worker, bool wants_timeline) {
  if (wants_timeline && !tracing_.is_on()) check_clock();
  tracing_.timeline |= wants_timeline;
  open_page({worker, kNoHook});
}

void TraceRelay::flush(int worker) {
  for (auto& [writer, source] : sources_) source.wants_flush |= writer.first == worker;
  relay();
}

void TraceRelay::open_for_hook(int worker, pid_t pid) { open_page({worker, pid}); }

void TraceRelay::open_page(Writer writer) {
  if (!tracing_.is_on()) return;
  close_page(writer, {});
  sources_.try_emplace(writer, sessions_);
  ++sessions_;
  auto& page = sources_.at(writer).mapping.as<TracePage>();
  page.wants_spans.set(tracing_.timeline);
  page.wants_cycles.set(tracing_.cycles);
  interval_ = kMinRelayInterval;
  next_relay_.after(interval_, [this] { relay(); });
}

int TraceRelay::file_of(int worker, pid_t hook) const {
  const auto found = sources_.find({worker, hook});
  return found != sources_.end() ? found->second.file.get() : -1;
}

wire::TraceChunk TraceRelay::take(Writer writer, Source& source, std::size_t max_spans) {
  wire::TraceChunk chunk{
      .worker = writer.first, .session = source.session, .spans = source.reader.take_spans(max_spans)};
  chunk.is_from_hook = writer.second != kNoHook;
  chunk.new_names = source.reader.take_names();
  chunk.totals = source.reader.totals();
  for (protocol::Span& span : chunk.spans) {
    for (std::int64_t* instant : {&span.begin, &span.agreed, &span.end}) *instant = clock_(*instant);
  }
  for (std::int64_t* instant : {&chunk.totals.first, &chunk.totals.last}) *instant = clock_(*instant);
  credit_ -= std::ssize(chunk.spans);
  return chunk;
}

void TraceRelay::relay() {
  if (sources_.empty() || checks_ == 0) return;
  const protocol::Instant now = protocol::precise_instant();
  const std::int64_t share = credit_ > 0 ? credit_ / std::ssize(sources_) + 1 : 0;
  bool is_busy = false;
  std::chrono::nanoseconds longest = kMaxRelayInterval;
  for (auto& [writer, source] : sources_) {
    const bool flushes = std::exchange(source.wants_flush, false);
    wire::TraceChunk chunk = take(writer, source, flushes ? TracePage::kSpans : share);
    // With the worker's last page, so that it covers the hook's too.
    chunk.wants_receipt = flushes && std::prev(sources_.lower_bound({writer.first + 1, kNoHook}))->first == writer;
    if (now - source.opened < kFirstRelays.count()) longest = kMaxFirstRelayInterval;
    is_busy |= chunk.spans.size() >= std::min<std::size_t>(share, kManySpans);
    if (tracing_.profile && now >= source.next_tallies) {
      chunk.tallies = source.reader.tallies();
      source.next_tallies = now + kTalliesInterval.count();
    }
    if (flushes || !chunk.spans.empty() || !chunk.new_names.empty() || !chunk.tallies.empty()) send_(std::move(chunk));
  }
  interval_ = std::clamp(is_busy ? interval_ / 4 : interval_ * 2, kMinRelayInterval, longest);
  next_relay_.after(tracing_.timeline ? interval_ : kTalliesInterval, [this] { relay(); });
}

void TraceRelay::close(int worker, const protocol::Progress& last) {
  for (auto next = sources_.lower_bound({worker, kNoHook}); next != sources_.end() && next->first.first == worker;) {
    const Writer writer = next->first;
    ++next;
    close_page(writer, last);
  }
}

void TraceRelay::close_for_hook(int worker, pid_t pid, const protocol::Progress& last) {
  close_page({worker, pid}, last);
}

void TraceRelay::close_page(Writer writer, const protocol::Progress& last) {
  const auto found = sources_.find(writer);
  if (found == sources_.end()) return;
  const protocol::Instant now = protocol::precise_instant();
  auto open_sections = found->second.reader.settle(now, last.steps.current.has_value());
  wire::TraceChunk chunk = take(writer, found->second, TracePage::kSpans);
  chunk.tallies = found->second.reader.tallies();
  chunk.is_last = true;
  for (auto& [name, began] : open_sections) chunk.unfinished.push_back({std::move(name), clock_(began), clock_(now)});
  const auto add = [&](std::string label, double seconds) {
    chunk.unfinished.push_back({std::move(label), clock_(before(now, seconds)), clock_(now)});
  };
  if (last.steps.current) add(fmt::format("step {}", last.steps.done + 1), *last.steps.current);
  for (const protocol::GroupProgress& group : last.groups) {
    for (const protocol::PendingOperation& operation : group.oldest) add(operation.label, operation.seconds);
  }
  sources_.erase(found);
  send_(std::move(chunk));
}

void TraceRelay::close_all() {
  while (!sources_.empty()) close_page(sources_.begin()->first, {});
}

}  // namespace hvdrun
