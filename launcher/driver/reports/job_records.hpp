#pragma once

#include <string>
#include <vector>

#include "launcher/cli/settings.hpp"
#include "launcher/driver/reports/event_log.hpp"
#include "launcher/driver/reports/job_recorder.hpp"
#include "launcher/driver/reports/metrics_file.hpp"
#include "launcher/driver/reports/timeline.hpp"
#include "launcher/supervisor/job_plan.hpp"
#include "launcher/tracing/profile.hpp"

namespace hvdrun {

/// All that is written about a job: its record, and the event log, timeline, profile and metrics if flags ask for them.
class JobRecords : NonMovable {
 public:
  /// Throws UsageError.
  JobRecords(EventLoop& loop, const Settings& settings, const JobPlan& plan, std::function<void(std::string)> warn);

  const std::string& job_id() const { return summary_.id; }
  const LiveFigures& figures() const { return figures_; }

  /// Returns where a copy of the output is to go. A check of the hosts has no record, and no such place.
  OutputLogReader::Sink start_job(const RecordPlaces& places);
  void add(const action::LogEvent& record);
  void add(const action::Log& message);
  void add(const std::string& host, wire::HostSample sample);
  /// Calls back once the chunk has been written, or given up.
  void add(const std::string& host, wire::TraceChunk chunk, Callback written);

  /// These three call back when all is written, or writing has timed out.
  void finish_timeline(Callback finished) { timeline_.finish(std::move(finished)); }
  void flush_events(Callback flushed) { event_log_.flush(std::move(flushed)); }
  void flush_record(Callback flushed) { recorder_.value().flush(std::move(flushed)); }

  /// Records the profile's figures and the job's end. Returns the profile's table, if there is one.
  std::string end_job(int ranks, int status);
  /// After the loop's end. Blocks until the record and the metrics have the outcome, or writing has timed out.
  void close(const JobOutcome& outcome, bool was_stopped);

 private:
  void write(const action::LogEvent& record);

  EventLoop& loop_;
  std::function<void(std::string)> warn_;
  bool is_check_;
  Summary summary_;  ///< As at the start.
  std::optional<int> status_;
  LiveFigures figures_;
  EventLog event_log_;
  Timeline timeline_;
  std::optional<Profile> profile_;
  std::optional<MetricsFile> metrics_;
  std::optional<JobRecorder> recorder_;
};

}  // namespace hvdrun
