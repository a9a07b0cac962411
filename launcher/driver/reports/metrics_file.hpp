#pragma once

#include <functional>
#include <string>

#include "launcher/os/event_loop.hpp"
#include "launcher/os/serial_thread.hpp"

namespace hvdrun {

/// The file of --metrics-file, which a thread replaces whole every few seconds.
class MetricsFile : NonMovable {
 public:
  /// Writes the first text at once, or throws UsageError. `warn` is called for the first later write that fails.
  MetricsFile(EventLoop& loop, const std::string& path, unsigned umask, std::function<std::string()> compose,
              std::function<void(std::string)> warn);

  /// Blocks, for a few seconds at most.
  void write_last();

 private:
  void write_later();

  std::string path_;
  unsigned mode_;
  std::function<std::string()> compose_;
  std::function<void(std::string)> warn_;
  Mailbox mailbox_;
  Timer timer_;
  SerialThread writer_;
};

}  // namespace hvdrun
