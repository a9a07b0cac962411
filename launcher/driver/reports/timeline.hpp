#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launcher/cli/tracing_settings.hpp"
#include "launcher/os/event_loop.hpp"
#include "launcher/os/serial_thread.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

class TimelineFiles;

/// The timeline, which a thread formats and writes.
class Timeline : NonMovable {
 public:
  /// Without --timeline-filename it does nothing, until a worker names a file. Throws UsageError.
  Timeline(EventLoop& loop, const TracingSettings& settings, const std::string& job_id,
           std::function<void(std::string)> warn);

  void add(const action::LogEvent& record);
  /// Calls back once the chunk has been written, or given up.
  void add(std::string host, wire::TraceChunk chunk, Callback written);
  /// Calls back when all is written, or writing has timed out.
  void finish(Callback finished);

 private:
  /// `then` runs on the loop.
  void enqueue(std::function<void(TimelineFiles&)> task, Callback then);
  void wait_for_progress();

  std::function<void(std::string)> warn_;
  Mailbox mailbox_;
  Timer timeout_;
  Callback finished_;
  bool is_in_use_;
  std::shared_ptr<TimelineFiles> files_;  ///< Belongs to the thread.
  SerialThread thread_;
};

}  // namespace hvdrun
