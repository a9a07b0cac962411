#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/files.hpp"
#include "launcher/os/child_reaper.hpp"
#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

/// Runs a command on the event loop, and collects its stdout.
class CommandOutput : NonMovable {
 public:
  /// Gets nothing if the command cannot be run, fails, or takes longer than the limit. Never called from the
  /// constructor.
  using Done = std::function<void(std::optional<std::string>)>;

  CommandOutput(EventLoop& loop, ChildReaper& reaper, SpawnRequest request, double limit_seconds, Done done);

 private:
  void finish(bool has_succeeded);

  Done done_;
  std::string output_;
  Pipe pipe_;
  FdReader reader_;
  Timer limit_;
  std::optional<ChildProcess> child_;
};

}  // namespace hvdrun
