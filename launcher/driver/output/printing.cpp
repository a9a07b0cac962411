#include "launcher/driver/output/printing.hpp"

#include <csignal>

#include "common/files.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/driver/output/console.hpp"

namespace hvdrun {

void print_to_stderr(std::string_view text) { write_all(STDERR_FILENO, log_lines(text)); }

int print(std::string_view text) {
  const int error = write_all(STDOUT_FILENO, text);
  if (error == 0) return exit_status::kSuccess;
  if (error == EPIPE) return exit_status::for_signal(SIGPIPE);
  print_to_stderr("cannot write to stdout: " + error_text(error));
  return exit_status::kLaunchFailure;
}

}  // namespace hvdrun
