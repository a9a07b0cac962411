#pragma once

#include <string>

#include "launcher/cli/settings.hpp"
#include "launcher/driver/reports/event_log.hpp"
#include "launcher/driver/reports/timeline.hpp"
#include "launcher/tracing/profile.hpp"

namespace hvdrun {

/// What a job leaves on record, as far as its flags ask for it: the events, the timeline and the profile.
class JobRecords : NonMovable {
 public:
  /// Records the job's start. Throws UsageError.
  JobRecords(EventLoop& loop, const Settings& settings, const std::function<void(std::string)>& warn);

  void add(const action::Record& record);
  /// Calls back once the chunk has been written, or given up.
  void add(const std::string& host, wire::TraceChunk chunk, Callback written);

  /// These two call back when all is written, or writing has taken too long; perhaps both.
  void finish_timeline(Callback finished) { timeline_.finish(std::move(finished)); }
  void flush_events(Callback flushed) { event_log_.flush(std::move(flushed)); }

  /// Records the profile's figures and the job's end. Returns the profile's table, if there is one.
  std::string end_job(int ranks, int status);

 private:
  EventLog event_log_;
  Timeline timeline_;
  std::optional<Profile> profile_;
};

}  // namespace hvdrun
