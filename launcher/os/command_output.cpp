#include "launcher/os/command_output.hpp"

#include <csignal>
#include <system_error>
#include <utility>

namespace hvdrun {

CommandOutput::CommandOutput(EventLoop& loop, ChildReaper& reaper, SpawnRequest request, double limit_seconds,
                             Done done)
    : done_(std::move(done)),
      reader_(
          loop, std::move(pipe_.read), [this](std::string_view bytes) { output_ += bytes; }, [] {}),
      limit_(loop) {
  request.output = pipe_.write.get();
  request.parent_death_signal = SIGKILL;
  try {
    child_.emplace(reaper, request, [this](ExitStatus status) { finish(status.code == 0 && status.signal == 0); });
  } catch (const std::system_error&) {
    limit_seconds = 0;
  }
  limit_.after(to_clock_duration(limit_seconds), [this] { finish(false); });
}

void CommandOutput::finish(bool has_succeeded) {
  if (!done_) return;
  reader_.drain();
  std::exchange(done_, {})(has_succeeded ? std::optional(output_) : std::nullopt);
}

}  // namespace hvdrun
