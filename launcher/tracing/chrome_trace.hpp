// Turns records into the events of a Chrome trace. A rank on a host is a process there, and its steps, its transfers,
// each of its threads with sections, and each of its tensors are that process's threads.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// Each function returns events, each preceded by a comma and a newline.
class ChromeTrace {
 public:
  /// Events and members are only added within a format.
  static constexpr int kFormat = 1;

  /// `origin` is the instant of time 0.
  explicit ChromeTrace(std::int64_t origin) : origin_(origin) {}

  /// The first event, without a comma.
  static std::string opening(std::int64_t origin_in_unix_microseconds, const std::string& run_id);
  /// Valid until the next call.
  std::string_view events_of(const std::string& host, const wire::TraceChunk& chunk);
  std::string event_of(const action::LogEvent& record, std::int64_t instant) const;

 private:
  /// A thread's spans must nest, so those that merely overlap go to lanes of their own.
  struct Lane {
    std::string members;  ///< The JSON members that all of its events share.
    std::int64_t busy_until = 0;
  };
  struct Track {
    std::string title;
    int order = 0;
    std::vector<Lane> lanes{};
    std::string tensor{};  ///< As Horovod's timeline names it.
  };
  struct Process {
    int number = 0;
    std::map<std::string, Track, std::less<>> tracks{};
    std::set<std::uint64_t> threads{};  ///< Those with a track of their own.
  };
  struct Name {
    protocol::SpanRole role;
    std::string title;   ///< Of its track, or else of its spans.
    std::string quoted;  ///< Of its spans, as JSON.
    std::string negotiation{};
    std::string tensor{};
    Track* track = nullptr;  ///< In the source's present process.
  };
  struct Source {
    std::vector<Name> names;
    Process* process = nullptr;
    int rank = 0;
    std::uint64_t dropped = 0;
  };

  static Name prepare(const protocol::SpanName& name);
  void enter(Source& source, const std::string& host, int rank);
  void add(Source& source, const protocol::Span& span);
  static Track& track_of(Process& process, std::string_view title, int order);
  /// With `nests`, always the first.
  const Lane& lane_for(const Process& process, Track& track, std::int64_t begin, std::int64_t end, bool nests = false);
  /// Leaves the event open for its arguments.
  void begin_event(std::string_view quoted_name, const Lane& lane, std::int64_t begin, std::int64_t end);
  void add_instant(std::string_view quoted_name, const Process& process, std::int64_t instant);

  std::int64_t origin_;
  std::map<std::pair<int, std::string>, Process> processes_;
  std::map<std::pair<int, int>, Source> sources_;
  int next_number_ = 1;  ///< Perfetto needs unique ids across threads and processes.
  std::string text_;
};

}  // namespace hvdrun
