#include "launcher/driver/reports/job_recorder.hpp"

#include "common/text.hpp"
#include "launcher/driver/reports/event_log.hpp"
#include "launcher/os/blocking_wait.hpp"

namespace hvdrun {
namespace {

/// Past the first size, a record gets no more messages and events of single ranks; past the second, only the end.
constexpr std::size_t kMaxDetailedEventBytes = std::size_t{16} << 20;
constexpr std::size_t kMaxEventBytes = std::size_t{32} << 20;
constexpr std::size_t kMaxReportBytes = std::size_t{16} << 10;
/// Nobody waits for a detached job's hvdrun, and only the record can tell how it has ended.
constexpr std::chrono::seconds kDetachedRecordTimeout{60};

}  // namespace

JobRecorder::JobRecorder(EventLoop& loop, const RecordPlaces& places, Summary summary, const LiveFigures& figures,
                         std::function<void(std::string)> warn)
    : figures_(figures),
      summary_(std::move(summary)),
      mailbox_(loop),
      writer_(places, summary_,
              [to_loop = mailbox_.sender(), warn = std::move(warn)](const std::string& problem) {
                to_loop.post([warn, problem] { warn(problem); });
              }),
      known_hosts_(summary_.hosts.begin(), summary_.hosts.end()),
      row_timer_(loop),
      flush_timer_(loop) {}

void JobRecorder::add(const action::LogEvent& event) {
  const bool is_launch = event.event == "launch";
  if (is_launch) begin_generation();
  write(event);
  if (blame_.add(event, hosts_) || is_launch) write_summary();
}

void JobRecorder::add(int host, const wire::HostSample& sample) {
  row_.add(host, sample);
  for (const wire::RankSample& rank : sample.ranks) {
    if (rank.steps.count > 0 && !std::exchange(has_stepped_, true))
      write({"first_steps", {{"generation", generation_}, {"seconds", rank.steps.seconds}}});
  }
  if (row_timer_.pending()) return;
  const Seconds length = row_length(Seconds(unix_seconds() - summary_.started), hosts_.rank_count());
  row_timer_.after(to_clock_duration(length.count()), [this] { end_row(); });
}

void JobRecorder::write(const action::LogEvent& event) {
  const bool is_detail = event.event == "message" || event.event.starts_with("rank_");
  if (event_bytes_ > (is_detail ? kMaxDetailedEventBytes : kMaxEventBytes) && event.event != "job_end") return;
  const std::string line = event_line(event);
  event_bytes_ += line.size();
  writer_.add_events(line);
}

void JobRecorder::begin_generation() {
  end_row();
  if (hosts_ != figures_.hosts()) stragglers_ = {};
  hosts_ = figures_.hosts();
  generation_ = figures_.generation();
  has_stepped_ = false;
  row_ = SampleRow(hosts_);
  summary_.ranks = hosts_.rank_count();
  known_hosts_.insert(hosts_.names().begin(), hosts_.names().end());
}

void JobRecorder::end_row() {
  row_timer_.cancel();
  if (row_.is_empty()) return;
  const SampleRow row = std::exchange(row_, SampleRow(hosts_));
  writer_.add_samples(row.line(unix_seconds(), generation_));
  bool has_new_blame = false;
  for (const int rank : stragglers_.add(row.steps()))
    has_new_blame |= blame_.add(hosts_.name_of(rank), blame::kStraggler);
  if (has_new_blame) write_summary();
}

void JobRecorder::write_summary() {
  summary_.blame = blame_.counts();
  for (const auto& [host, reasons] : summary_.blame) known_hosts_.insert(host);
  summary_.hosts.assign(known_hosts_.begin(), known_hosts_.end());
  writer_.set_summary(summary_);
}

void JobRecorder::flush(Callback flushed) {
  flush_timer_.after(kRecordTimeout, flushed);
  writer_.flush([this, to_loop = mailbox_.sender(), flushed = std::move(flushed)] {
    to_loop.post([this, flushed] {
      if (!flush_timer_.pending()) return;
      flush_timer_.cancel();
      flushed();
    });
  });
}

void JobRecorder::finish(const JobOutcome& outcome, bool was_stopped) {
  end_row();
  for (const std::string& host : outcome.failed_hosts) blame_.add(host, blame::kUnreachable);
  std::string report;
  append_keeping_last(report, outcome.report, kMaxReportBytes);
  summary_.end = {unix_seconds(), outcome.status, std::move(report), was_stopped};
  write_summary();
  wait_for_callback(summary_.is_detached ? kDetachedRecordTimeout : kRecordTimeout,
                    [this](Callback written) { writer_.flush(std::move(written)); });
}

}  // namespace hvdrun
