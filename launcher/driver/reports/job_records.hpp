#pragma once

#include <string>
#include <vector>

#include "launcher/cli/settings.hpp"
#include "launcher/driver/reports/event_log.hpp"
#include "launcher/driver/reports/timeline.hpp"
#include "launcher/tracing/profile.hpp"

namespace hvdrun {

/// The job's event log, timeline and profile, each if its flag is given.
class JobRecords : NonMovable {
 public:
  /// Throws UsageError.
  JobRecords(EventLoop& loop, const Settings& settings, const std::string& job_id,
             const std::function<void(std::string)>& warn);

  void start_job(const std::vector<std::string>& command);
  void add(const action::LogEvent& record);
  /// Calls back once the chunk has been written, or given up.
  void add(const std::string& host, wire::TraceChunk chunk, Callback written);

  /// These two call back when all is written, or writing has timed out.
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
