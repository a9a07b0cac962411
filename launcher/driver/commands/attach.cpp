#include "launcher/driver/commands/attach.hpp"

#include <fmt/core.h>

#include <csignal>
#include <thread>

#include "common/files.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/driver/output/printing.hpp"
#include "launcher/history/output_log.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kRecentOutputBytes = std::size_t{64} << 10;
/// No file system notifies of another machine's writes, and only newer kernels of a stranger's exit.
constexpr std::chrono::milliseconds kAttachPollInterval{100};
constexpr std::chrono::milliseconds kStopPollInterval{20};

}  // namespace

int attach_to(Record record, bool shows_all_output) {
  // Also where the shell has it ignored, as for a script's background command.
  std::signal(SIGINT, SIG_DFL);
  const FoundJob job{record.path.filename(), record.path};
  OutputLogReader reader(record.path, shows_all_output ? std::nullopt : std::optional(kRecentOutputBytes));
  int print_status = exit_status::kSuccess;
  const OutputLogReader::Sink show = [&](wire::Stream stream, std::string_view text) {
    if (stream == wire::Stream::err) write_all(STDERR_FILENO, text);
    if (stream == wire::Stream::out && print_status == exit_status::kSuccess) print_status = print(text);
  };
  // The output is read after the summary, so that none is missed at the end.
  for (; true; record = job.record()) {
    while (reader.read(show)) {
      if (print_status != exit_status::kSuccess) return print_status;
    }
    if (const std::optional<int> status = record.status()) {
      if (record.state == Record::State::lost) print_to_stderr(whereabouts(record));
      return *status;
    }
    std::this_thread::sleep_for(kAttachPollInterval);
  }
}

int stop_job(const FoundJob& job) {
  std::optional<ProcessIdentity> process = job.running ? ProcessIdentity::of(job.running->pid) : std::nullopt;
  if (!process) {
    const Record record = job.record();
    const bool is_running = record.state == Record::State::running;
    if (is_running && !record.summary.process.is_here()) throw JobUnavailable(whereabouts(record));
    if (is_running) process = record.summary.process;
  }
  if (process) {
    if (::kill(process->pid, SIGTERM) != 0 && errno != ESRCH)
      throw JobUnavailable(fmt::format("cannot stop job {}: {}", job.name, error_text(errno)));
    for (; process->is_alive(); std::this_thread::sleep_for(kStopPollInterval)) {
      if (is_suspended(process->pid)) ::kill(process->pid, SIGCONT);
    }
  }
  if (job.record_path) print_to_stderr(whereabouts(job.record()));
  return exit_status::kSuccess;
}

}  // namespace hvdrun
