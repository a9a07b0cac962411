#include "launcher/tracing/chrome_trace.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

using protocol::SpanRole;

enum TrackOrder : int { kStepTrack, kSectionTrack, kUnfinishedTrack, kTransferTrack, kTensorTrack };

/// A busy job makes some 100,000 events a second, on a machine that may be training. So these few write them by hand.
template <class Integer>
void append_number(std::string& text, Integer number) {
  std::array<char, 24> digits;
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr - digits.data());
}

void append_microseconds(std::string& text, std::int64_t nanoseconds) {
  const auto whole = static_cast<std::uint64_t>(std::max<std::int64_t>(nanoseconds, 0));
  append_number(text, whole / 1000);
  append_number(text, 1000 + whole % 1000);
  text[text.size() - 4] = '.';
}

std::string metadata(const char* name, int process, int thread, const Json& arguments) {
  return ",\n" + dump({{"name", name}, {"ph", "M"}, {"pid", process}, {"tid", thread}, {"args", arguments}});
}

}  // namespace

std::string ChromeTrace::opening(std::int64_t origin_in_unix_microseconds) {
  const Json arguments = {
      {"name", "hvdrun"}, {"format", kFormat}, {"start_time_since_epoch_in_micros", origin_in_unix_microseconds}};
  return metadata("process_name", 0, 0, arguments).substr(2);
}

std::string ChromeTrace::event_of(const action::Record& record, std::int64_t instant) const {
  Json arguments = Json::object();
  add_fields(arguments, record);
  const double time = static_cast<double>(instant - origin_) / 1e3;
  return ",\n" + dump({{"name", record.event},
                       {"ph", "i"},
                       {"s", "g"},
                       {"pid", 0},
                       {"tid", 0},
                       {"ts", time},
                       {"args", arguments}});
}

std::string ChromeTrace::events_of(const std::string& host, const wire::TraceChunk& chunk) {
  constexpr std::size_t kUsualBytesPerSpan = 200;
  text_.reserve(chunk.spans.size() * kUsualBytesPerSpan);
  Source& source = sources_[{chunk.worker, chunk.session}];
  for (const protocol::SpanName& name : chunk.new_names) source.names.push_back(prepare(name));
  for (const protocol::Span& span : chunk.spans) {
    if (span.name >= source.names.size() || span.begin < 0 || span.end < span.begin) continue;
    enter(source, host, span.rank);
    add(source, span);
  }
  if (!chunk.unfinished.empty() || source.process == nullptr) enter(source, host, chunk.totals.rank);
  Process& process = *source.process;
  for (const wire::Unfinished& work : chunk.unfinished) {
    Track& track = track_of(process, "unfinished at its end", kUnfinishedTrack);
    begin_event(dump(work.label), process, thread_for(process, track, work.begin, work.end), work.begin, work.end);
    text_ += '}';
  }
  if (const std::uint64_t dropped = chunk.totals.dropped - std::exchange(source.dropped, chunk.totals.dropped)) {
    add_instant(dump(fmt::format("{} events dropped", dropped)), process, chunk.totals.last);
  }
  if (chunk.is_last) sources_.erase({chunk.worker, chunk.session});
  return std::exchange(text_, {});
}

ChromeTrace::Name ChromeTrace::prepare(const protocol::SpanName& name) {
  if (name.role != SpanRole::collective) return {name.role, name.text, dump(name.text)};
  std::string upper = name.kind;
  std::transform(upper.begin(), upper.end(), upper.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return {name.role, name.text.empty() ? "unnamed " + name.kind : name.text, dump(upper), dump("NEGOTIATE_" + upper)};
}

void ChromeTrace::enter(Source& source, const std::string& host, int rank) {
  if (source.process != nullptr && source.rank == rank) return;
  const auto [entry, is_new] = processes_.try_emplace({rank, host}, Process{static_cast<int>(processes_.size()) + 1});
  source.process = &entry->second;
  source.rank = rank;
  for (Name& name : source.names) name.track = nullptr;
  if (!is_new) return;
  text_ += metadata("process_name", entry->second.number, 0, {{"name", fmt::format("rank {} on {}", rank, host)}});
  text_ += metadata("process_sort_index", entry->second.number, 0, {{"sort_index", std::int64_t{rank} + 1}});
}

void ChromeTrace::add(Source& source, const protocol::Span& span) {
  Process& process = *source.process;
  Name& name = source.names[span.name];
  const auto lane = [&](std::string_view title, int order) {
    if (name.track == nullptr) name.track = &track_of(process, title, order);
    return thread_for(process, *name.track, span.begin, span.end);
  };
  const auto end_event = [&](std::string_view member) {
    text_.append(",\"args\":{\"").append(member).append("\":");
    append_number(text_, span.amount);
    text_ += span.failed != 0 ? ",\"failed\":true}}" : "}}";
  };
  if (name.role == SpanRole::cycle) return add_instant("\"CYCLE_START\"", process, span.begin);
  if (name.role == SpanRole::step) {
    begin_event("\"STEP\"", process, lane("steps", kStepTrack), span.begin, span.end);
    return end_event("step");
  }
  if (name.role == SpanRole::activity) {
    begin_event(name.quoted, process, lane("transfers", kTransferTrack), span.begin, span.end);
    return end_event("bytes");
  }
  if (name.role != SpanRole::collective) {
    Track& track = track_of(process, fmt::format("thread {}", span.amount), kSectionTrack);
    begin_event(name.quoted, process, thread_for(process, track, span.begin, span.end, true), span.begin, span.end);
    text_ += '}';
    return;
  }
  const int thread = lane(name.title, kTensorTrack);
  const std::int64_t agreed = span.agreed != 0 ? std::clamp(span.agreed, span.begin, span.end) : span.end;
  begin_event(name.negotiation, process, thread, span.begin, agreed);
  if (span.agreed != 0) {
    text_ += '}';
    begin_event(name.quoted, process, thread, agreed, span.end);
  }
  end_event("bytes");
}

ChromeTrace::Track& ChromeTrace::track_of(Process& process, std::string_view title, int order) {
  return process.tracks.try_emplace(fmt::format("{}{}", order, title), Track{std::string(title), order}).first->second;
}

int ChromeTrace::thread_for(const Process& process, Track& track, std::int64_t begin, std::int64_t end, bool nests) {
  auto lane = std::find_if(track.lanes.begin(), track.lanes.end(),
                           [&](const Lane& one) { return nests || one.busy_until <= begin; });
  if (lane == track.lanes.end()) {
    // Perfetto takes a thread id to be unique among all processes, and one that equals a process id for its main
    // thread.
    constexpr int kFirstThread = 10'000'000;
    lane = track.lanes.insert(lane, {kFirstThread + threads_++});
    text_ += metadata("thread_name", process.number, lane->thread, {{"name", track.title}});
    text_ += metadata("thread_sort_index", process.number, lane->thread, {{"sort_index", track.order}});
  }
  lane->busy_until = end;
  return lane->thread;
}

void ChromeTrace::begin_event(std::string_view quoted_name, const Process& process, int thread, std::int64_t begin,
                              std::int64_t end) {
  text_.append(",\n{\"name\":").append(quoted_name).append(R"(,"ph":"X","pid":)");
  append_number(text_, process.number);
  text_ += ",\"tid\":";
  append_number(text_, thread);
  text_ += ",\"ts\":";
  append_microseconds(text_, begin - origin_);
  text_ += ",\"dur\":";
  append_microseconds(text_, end - begin);
}

void ChromeTrace::add_instant(std::string_view quoted_name, const Process& process, std::int64_t instant) {
  text_.append(",\n{\"name\":").append(quoted_name).append(R"(,"ph":"i","s":"p","pid":)");
  append_number(text_, process.number);
  text_ += R"(,"tid":0,"ts":)";
  append_microseconds(text_, instant - origin_);
  text_ += '}';
}

}  // namespace hvdrun
