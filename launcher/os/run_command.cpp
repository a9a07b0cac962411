#include "launcher/os/run_command.hpp"

#include <csignal>
#include <system_error>

#include "common/files.hpp"
#include "launcher/os/fd_streams.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {

std::optional<std::string> output_of(const std::vector<std::string>& command, const Environment& environment,
                                     double limit_seconds) try {
  EventLoop loop;
  ChildReaper reaper(loop);
  Pipe pipe;
  std::string output;
  bool has_succeeded = false;
  FdReader reader(
      loop, std::move(pipe.read), [&](std::string_view bytes) { output += bytes; }, [] {});
  const ChildProcess child(
      reaper,
      {.command = command, .environment = environment, .output = pipe.write.get(), .parent_death_signal = SIGKILL},
      [&](ExitStatus status) {
        has_succeeded = status.code == 0 && status.signal == 0;
        reader.drain();
        loop.stop();
      });
  Timer limit(loop);
  limit.after(to_clock_duration(limit_seconds), [&] { loop.stop(); });
  loop.run();
  return has_succeeded ? std::optional(output) : std::nullopt;
} catch (const std::system_error&) {
  return std::nullopt;
}

ExitStatus run_in_place(const std::vector<std::string>& command, const Environment& environment) {
  EventLoop loop;
  ChildReaper reaper(loop);
  ExitStatus result;
  pid_t pid = 0;
  const SignalWatch signals(loop, unless_ignored({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}),
                            [&](int number) { ::kill(pid, number); });
  const ChildProcess child(reaper, {command, environment, "", STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, SIGTERM},
                           [&](ExitStatus status) {
                             result = status;
                             loop.stop();
                           });
  pid = child.pid();
  loop.run();
  return result;
}

}  // namespace hvdrun
