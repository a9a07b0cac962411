#include "launcher/os/run_command.hpp"

#include <csignal>
#include <system_error>

#include "launcher/os/command_output.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {

std::optional<std::string> output_of(const std::vector<std::string>& command, const Environment& environment,
                                     double limit_seconds) try {
  EventLoop loop;
  ChildReaper reaper(loop);
  std::optional<std::string> result;
  const CommandOutput run(loop, reaper, {command, environment}, limit_seconds, [&](std::optional<std::string> output) {
    result = std::move(output);
    loop.stop();
  });
  loop.run();
  return result;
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
