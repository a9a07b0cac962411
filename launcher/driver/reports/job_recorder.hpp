#pragma once

#include <optional>
#include <set>
#include <string>

#include "launcher/driver/reports/live_figures.hpp"
#include "launcher/history/blame.hpp"
#include "launcher/history/record_writer.hpp"
#include "launcher/history/sample_rows.hpp"
#include "launcher/history/straggler_tally.hpp"
#include "launcher/os/event_loop.hpp"

namespace hvdrun {

/// Decides what goes into the job's record in the state directory.
class JobRecorder : NonMovable {
 public:
  /// `figures` must have been given each event and sample before this is.
  JobRecorder(EventLoop& loop, const RecordPlaces& places, Summary summary, const LiveFigures& figures,
              std::function<void(std::string)> warn);

  void add(const action::LogEvent& event);
  /// `host` is a position in the latest launch.
  void add(int host, const wire::HostSample& sample);
  OutputLogReader::Sink output_sink() const { return writer_.output_sink(); }

  /// Calls back once, when all so far is written or writing has timed out.
  void flush(Callback flushed);
  /// Blocks likewise.
  void finish(const JobOutcome& outcome, bool was_stopped);

 private:
  void write(const action::LogEvent& event);
  void begin_generation();
  void end_row();
  void write_summary();

  const LiveFigures& figures_;
  Summary summary_;
  Mailbox mailbox_;
  RecordWriter writer_;
  std::size_t event_bytes_ = 0;
  BlameCounter blame_;
  std::set<std::string> known_hosts_;

  RankHosts hosts_;  ///< These four are of the latest generation.
  int generation_ = 0;
  bool has_stepped_ = false;
  SampleRow row_{hosts_};
  StragglerTally stragglers_;
  Timer row_timer_;
  Timer flush_timer_;
};

}  // namespace hvdrun
