#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launcher/os/event_loop.hpp"
#include "launcher/os/serial_thread.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// The file of --timeline-filename, which a thread formats and writes. It is left alone until a rank has recorded
/// something through libhvd, since Horovod writes a timeline of its own there.
class Timeline : NonMovable {
 public:
  /// Without a path it does nothing.
  Timeline(EventLoop& loop, const std::string& path, std::function<void(std::string)> warn);

  void add(const action::LogEvent& record);
  /// Calls back once the chunk has been written, or given up.
  void add(std::string host, wire::TraceChunk chunk, Callback written);
  /// Calls back when all is written, or writing has timed out.
  void finish(Callback finished);

 private:
  struct Writer;

  /// `then` runs on the loop.
  void enqueue(std::function<void(Writer&)> task, Callback then);
  void wait_for_progress();

  std::function<void(std::string)> warn_;
  Mailbox mailbox_;
  Timer timeout_;
  Callback finished_;
  std::shared_ptr<Writer> writer_;  ///< Belongs to the thread.
  SerialThread thread_;
};

}  // namespace hvdrun
