#include "launcher/driver/reports/job_records.hpp"

#include "common/version.hpp"

namespace hvdrun {

JobRecords::JobRecords(EventLoop& loop, const Settings& settings, const std::string& job_id,
                       const std::function<void(std::string)>& warn)
    : event_log_(loop, settings.events_file, warn), timeline_(loop, settings.tracing, job_id, warn) {
  if (settings.tracing.wanted.profile) profile_.emplace(settings.tracing.skipped_words);
}

void JobRecords::start_job(const std::vector<std::string>& command) {
  event_log_.write({"job_start",
                    {{"format", EventLog::kFormat},
                     {"version", std::string(version())},
                     {"job", ::getpid()},
                     {"command", command}}});
}

void JobRecords::add(const action::LogEvent& record) {
  event_log_.write(record);
  timeline_.add(record);
}

void JobRecords::add(const std::string& host, wire::TraceChunk chunk, Callback written) {
  if (profile_) profile_->add(host, chunk);
  timeline_.add(host, std::move(chunk), std::move(written));
}

std::string JobRecords::end_job(int ranks, int status) {
  const ProfileReport report = profile_ && ranks > 0 ? profile_->report(ranks) : ProfileReport{};
  for (const action::LogEvent& record : report.records) event_log_.write(record);
  event_log_.write({"job_end", {{"status", status}}});
  return report.text;
}

}  // namespace hvdrun
