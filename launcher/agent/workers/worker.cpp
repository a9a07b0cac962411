#include "launcher/agent/workers/worker.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <csignal>
#include <system_error>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/os/resource_limits.hpp"

namespace hvdrun {
namespace {

/// Replaces the pipe with a raw pty, if one can be opened.
void make_terminal(Pipe& ends, const wire::JobSetup& setup) {
  UniqueFd master(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!master || ::unlockpt(master.get()) != 0) return;
  UniqueFd slave(::ioctl(master.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
  termios mode{};
  if (!slave || ::tcgetattr(slave.get(), &mode) != 0) return;
  ::cfmakeraw(&mode);
  ::tcsetattr(slave.get(), TCSANOW, &mode);
  const winsize size{setup.terminal_rows, setup.terminal_columns, 0, 0};
  ::ioctl(slave.get(), TIOCSWINSZ, &size);
  ends.read = std::move(master);
  ends.write = std::move(slave);
}

wire::RankEnded start_failure(int rank, const SpawnRequest& request, const std::system_error& error) {
  const int number = error.code().value();
  std::string why = fmt::format("{}: {}", quote(request.command.front()), error.code().message());
  int code = exit_status::kLaunchFailure;
  if (number == ENOENT) {
    code = exit_status::kNotFound;
    why += " (if the file is there, its interpreter is missing, or its #! line ends in CR)";
  } else if (number == EACCES || number == ENOEXEC || number == EPERM || number == E2BIG || number == ETXTBSY) {
    code = exit_status::kNotExecutable;
  }
  return {.rank = rank, .code = code, .start_error = with_descriptor_limit(why)};
}

}  // namespace

Worker::Worker(const AgentContext& agent, OutputWindows& windows, Standby& standby, int rank, SpawnRequest request,
               bool reads_stdin, std::function<void(wire::RankEnded)> on_end)
    : agent_(agent), rank_(rank), on_end_(std::move(on_end)), mailbox_(agent.loop) {
  try {
    start(windows, standby, request, reads_stdin);
    agent_.send(wire::RankStarted{rank, process_.value().pid()});
  } catch (const std::system_error& error) {
    on_end_(start_failure(rank, request, error));
  }
}

void Worker::start(OutputWindows& windows, Standby& standby, SpawnRequest& request, bool reads_stdin) {
  const wire::JobSetup& setup = agent_.job;
  std::optional<Pipe> input;
  Pipe output;
  Pipe errors;
  if (setup.stdout_is_terminal) make_terminal(output, setup);
  if (reads_stdin) input.emplace();
  if (input) request.input = input->read.get();
  request.output = output.write.get();
  request.errors = errors.write.get();
  request.parent_death_signal = SIGKILL;
  request.limits = setup.process_limits;
  const std::optional<pid_t> forked = standby.fork(request);
  process_.emplace(agent_.reaper, forked ? *forked : spawn(request), [this](ExitStatus status) { on_exit(status); });

  output_.emplace(agent_, std::move(output.read), rank_, wire::Stream::out, windows.out);
  errors_.emplace(agent_, std::move(errors.read), rank_, wire::Stream::err, windows.err);
  if (!input) return;
  const auto on_written = [this](std::size_t bytes) {
    agent_.send(wire::InputCredit{static_cast<std::uint32_t>(bytes)});
    close_input_when_written();
  };
  input_.emplace(agent_.loop, std::move(input->write), on_written, [] {});
}

void Worker::set_rank(int rank) {
  rank_ = rank;
  if (output_) output_->set_rank(rank);
  if (errors_) errors_->set_rank(rank);
}

std::optional<pid_t> Worker::pid() const { return process_ ? std::optional(process_->pid()) : std::nullopt; }

void Worker::give_input(std::string bytes) {
  if (!input_ || input_ended_) return;
  input_ended_ = bytes.empty();
  input_->write(share(std::move(bytes)));
  close_input_when_written();
}

void Worker::close_input_when_written() {
  // Posted, because the writer's own callback must not destroy it.
  if (input_ended_ && input_ && input_->idle()) mailbox_.post([this] { input_.reset(); });
}

std::string Worker::last_errors() {
  if (!output_ || !errors_) return "";
  output_->drain();
  errors_->drain();
  return errors_->last_lines();
}

void Worker::add_errors(std::string_view text) {
  if (errors_) errors_->add_lines(text);
}

bool Worker::is_blocked() const { return (output_ && output_->is_blocked()) || (errors_ && errors_->is_blocked()); }

void Worker::flush_output() {
  if (output_) output_->finish();
  if (errors_) errors_->finish();
}

void Worker::on_exit(ExitStatus status) {
  std::string errors = last_errors();
  const bool failed = status.code != 0 || status.signal != 0;
  on_end_({rank_, status.code, status.signal, status.core_dumped, "", failed ? std::move(errors) : ""});
}

}  // namespace hvdrun
