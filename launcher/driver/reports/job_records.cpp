#include "launcher/driver/reports/job_records.hpp"

#include "common/version.hpp"
#include "launcher/driver/reports/metrics_text.hpp"
#include "launcher/history/job_id.hpp"

namespace hvdrun {

JobRecords::JobRecords(EventLoop& loop, const Settings& settings, const JobPlan& plan,
                       std::function<void(std::string)> warn)
    : loop_(loop),
      warn_(std::move(warn)),
      is_check_(plan.check_only),
      summary_(begin_summary(new_job_id(), settings.command, plan.directory, plan.placement)),
      event_log_(loop, settings.events_file, warn_),
      timeline_(loop, settings.tracing, plan.setup.job_id, warn_) {
  summary_.is_detached = settings.output.is_detached;
  if (settings.tracing.wanted.profile) profile_.emplace(settings.tracing.skipped_words);
  if (settings.metrics_file.empty()) return;
  const auto compose = [this] { return metrics_text({job_id(), summary_.started, unix_seconds(), status_}, figures_); };
  metrics_.emplace(loop, settings.metrics_file, plan.setup.process_limits.umask, compose, warn_);
}

OutputLogReader::Sink JobRecords::start_job(const RecordPlaces& places) {
  if (!is_check_) recorder_.emplace(loop_, places, summary_, figures_, warn_);
  write({"job_start",
         {{"format", EventLog::kFormat},
          {"version", std::string(version())},
          {"job", ::getpid()},
          {"id", job_id()},
          {"command", summary_.command}}});
  return recorder_ ? recorder_->output_sink() : nullptr;
}

void JobRecords::write(const action::LogEvent& record) {
  event_log_.write(record);
  if (recorder_) recorder_->add(record);
}

void JobRecords::add(const action::LogEvent& record) {
  figures_.add(record, unix_seconds());
  write(record);
  timeline_.add(record);
}

void JobRecords::add(const action::Log& message) {
  if (recorder_ && message.severity != action::Severity::detail) recorder_->add({"message", {{"text", message.text}}});
}

void JobRecords::add(const std::string& host, wire::HostSample sample) {
  const std::optional<int> position = figures_.locate(host, sample);
  for (const action::LogEvent& error : figures_.add(host, sample)) {
    add(error);
    warn_(error.field<std::string>("message"));
  }
  if (recorder_ && position) recorder_->add(*position, sample);
}

void JobRecords::add(const std::string& host, wire::TraceChunk chunk, Callback written) {
  if (profile_) profile_->add(host, chunk);
  timeline_.add(host, std::move(chunk), std::move(written));
}

std::string JobRecords::end_job(int ranks, int status) {
  const ProfileReport report = profile_ && ranks > 0 ? profile_->report(ranks) : ProfileReport{};
  for (const action::LogEvent& record : report.records) write(record);
  write({"job_end", {{"status", status}}});
  return report.text;
}

void JobRecords::close(const JobOutcome& outcome, bool was_stopped) {
  status_ = outcome.status;
  if (metrics_) metrics_->write_last();
  if (recorder_) recorder_->finish(outcome, was_stopped);
}

}  // namespace hvdrun
