#include "launcher/tracing/chrome_trace.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "common/text.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

using protocol::SpanRole;

enum TrackOrder : int { kStepTrack, kSectionTrack, kUnfinishedTrack, kTransferTrack, kTensorTrack };

/// Some programs start a thread for each step.
constexpr std::size_t kMaxThreadTracks = 64;
constexpr std::int64_t kNanosecondsPerTick = 100;

std::int64_t ticks_of(std::int64_t nanoseconds) { return std::max<std::int64_t>(nanoseconds, 0) / kNanosecondsPerTick; }

/// The numbers and punctuation at an event's end. A busy job makes some 100,000 events a second, on a machine that may
/// be training, so they are written by hand.
class EventTail {
 public:
  EventTail& text(std::string_view part) {
    end_ = std::copy(part.begin(), part.end(), end_);
    return *this;
  }
  EventTail& number(std::uint64_t value) {
    end_ = std::to_chars(end_, letters_.end(), value).ptr;
    return *this;
  }
  EventTail& microseconds(std::int64_t ticks) { return number(ticks / 10).text(".").number(ticks % 10); }
  std::string_view view() const { return {letters_.data(), end_}; }

 private:
  std::array<char, 96> letters_;
  char* end_ = letters_.data();
};

std::string metadata(const char* name, int process, int thread, const Json& arguments) {
  return ",\n" + dump({{"name", name}, {"ph", "M"}, {"pid", process}, {"tid", thread}, {"args", arguments}});
}

}  // namespace

std::string ChromeTrace::opening(std::int64_t origin_in_unix_microseconds, const std::string& run_id) {
  const Json arguments = {{"name", "hvdrun"},
                          {"format", kFormat},
                          {"run_id", run_id},
                          {"start_time_since_epoch_in_micros", origin_in_unix_microseconds}};
  return metadata("process_name", 0, 0, arguments).substr(2);
}

std::string ChromeTrace::event_of(const action::LogEvent& record, std::int64_t instant) const {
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

std::string_view ChromeTrace::events_of(const std::string& host, const wire::TraceChunk& chunk) {
  text_.clear();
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
    begin_event(dump(work.label), lane_for(process, track, work.begin, work.end), work.begin, work.end);
    text_ += '}';
  }
  const std::uint64_t dropped = chunk.totals.dropped - source.dropped;
  source.dropped = chunk.totals.dropped;
  if (dropped != 0) {
    add_instant(dump(fmt::format("{} events dropped", dropped)), process, chunk.totals.last);
  }
  if (chunk.is_last) sources_.erase({chunk.worker, chunk.session});
  return text_;
}

ChromeTrace::Name ChromeTrace::prepare(const protocol::SpanName& name) {
  if (name.role != SpanRole::collective) return {name.role, name.text, dump(name.text)};
  const std::string upper = upper_case(name.kind);
  return {name.role, name.text.empty() ? "unnamed " + name.kind : name.text, dump(upper), dump("NEGOTIATE_" + upper),
          name.kind + "." + (name.text.empty() ? "noname" : name.text)};
}

void ChromeTrace::enter(Source& source, const std::string& host, int rank) {
  if (source.process != nullptr && source.rank == rank) return;
  const auto [entry, is_new] = processes_.try_emplace({rank, host}, Process{next_number_});
  source.process = &entry->second;
  source.rank = rank;
  for (Name& name : source.names) name.track = nullptr;
  if (!is_new) return;
  ++next_number_;
  text_ += metadata("process_name", entry->second.number, 0, {{"name", fmt::format("rank {} on {}", rank, host)}});
  text_ += metadata("process_sort_index", entry->second.number, 0, {{"sort_index", std::int64_t{rank} + 1}});
}

void ChromeTrace::add(Source& source, const protocol::Span& span) {
  Process& process = *source.process;
  Name& name = source.names[span.name];
  const auto lane = [&](std::string_view title, int order) -> const Lane& {
    if (name.track == nullptr) {
      name.track = &track_of(process, title, order);
      name.track->tensor = name.tensor;
    }
    return lane_for(process, *name.track, span.begin, span.end);
  };
  const auto end_event = [&](std::string_view member) {
    text_ += EventTail()
                 .text(R"(,"args":{")")
                 .text(member)
                 .text("\":")
                 .number(span.amount)
                 .text(span.failed != 0 ? R"(,"failed":true}})" : "}}")
                 .view();
  };
  if (name.role == SpanRole::cycle) return add_instant("\"CYCLE_START\"", process, span.begin);
  if (name.role == SpanRole::step) {
    begin_event("\"STEP\"", lane("steps", kStepTrack), span.begin, span.end);
    return end_event("step");
  }
  if (name.role == SpanRole::activity) {
    begin_event(name.quoted, lane("transfers", kTransferTrack), span.begin, span.end);
    return end_event("bytes");
  }
  if (name.role != SpanRole::collective) {
    if (process.threads.size() < kMaxThreadTracks) process.threads.insert(span.amount);
    const bool has_own = process.threads.contains(span.amount);
    Track& track =
        track_of(process, has_own ? fmt::format("thread {}", span.amount) : "further threads", kSectionTrack);
    begin_event(name.quoted, lane_for(process, track, span.begin, span.end, has_own), span.begin, span.end);
    text_ += '}';
    return;
  }
  const Lane& thread = lane(name.title, kTensorTrack);
  const std::int64_t agreed = span.agreed != 0 ? std::clamp(span.agreed, span.begin, span.end) : span.end;
  begin_event(name.negotiation, thread, span.begin, agreed);
  if (span.agreed != 0) {
    text_ += '}';
    begin_event(name.quoted, thread, agreed, span.end);
  }
  end_event("bytes");
}

ChromeTrace::Track& ChromeTrace::track_of(Process& process, std::string_view title, int order) {
  return process.tracks.try_emplace(fmt::format("{}{}", order, title), Track{std::string(title), order}).first->second;
}

const ChromeTrace::Lane& ChromeTrace::lane_for(const Process& process, Track& track, std::int64_t begin,
                                               std::int64_t end, bool nests) {
  auto lane = std::find_if(track.lanes.begin(), track.lanes.end(),
                           [&](const Lane& one) { return nests || one.busy_until <= begin; });
  if (lane == track.lanes.end()) {
    const int thread = next_number_;
    ++next_number_;
    lane = track.lanes.insert(lane, {fmt::format(R"(,"ph":"X","pid":{},"tid":{},"ts":)", process.number, thread)});
    Json names = {{"name", track.title}};
    if (!track.tensor.empty()) names["tensor"] = track.tensor;
    text_ += metadata("thread_name", process.number, thread, names);
    text_ += metadata("thread_sort_index", process.number, thread, {{"sort_index", track.order}});
  }
  lane->busy_until = end;
  return *lane;
}

void ChromeTrace::begin_event(std::string_view quoted_name, const Lane& lane, std::int64_t begin, std::int64_t end) {
  const std::int64_t first = ticks_of(begin - origin_);
  const std::int64_t length = std::max<std::int64_t>(ticks_of(end - origin_) - first, 0);
  text_.append(",\n{\"name\":").append(quoted_name).append(lane.members);
  text_ += EventTail().microseconds(first).text(",\"dur\":").microseconds(length).view();
}

void ChromeTrace::add_instant(std::string_view quoted_name, const Process& process, std::int64_t instant) {
  text_.append(",\n{\"name\":").append(quoted_name).append(R"(,"ph":"i","s":"p","tid":0,"pid":)");
  text_ +=
      EventTail().number(process.number).text(",\"ts\":").microseconds(ticks_of(instant - origin_)).text("}").view();
}

}  // namespace hvdrun
