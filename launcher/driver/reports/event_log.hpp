#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launcher/os/event_loop.hpp"
#include "launcher/os/serial_thread.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// A line with a JSON object, which has `time` (now, in Unix seconds), `event` and the fields.
std::string event_line(const action::LogEvent& record);

/// The file of --events.
class EventLog : NonMovable {
 public:
  /// Events and members are only added within a format.
  static constexpr int kFormat = 1;

  /// Without a path it does nothing, and "-" is stdout. Throws UsageError. `on_failure` is called for the first write
  /// that fails.
  EventLog(EventLoop& loop, const std::string& path, std::function<void(std::string)> on_failure);

  void write(const action::LogEvent& record);
  /// Calls back when all so far is written, or the reader has timed out. It may call twice.
  void flush(Callback flushed);

 private:
  std::string path_;
  std::function<void(std::string)> on_failure_;
  Mailbox mailbox_;
  Timer timeout_;
  std::shared_ptr<UniqueFd> file_;  ///< Belongs to the writer's thread.
  SerialThread writer_;
};

}  // namespace hvdrun
