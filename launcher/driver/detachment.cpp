#include "launcher/driver/detachment.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

volatile std::sig_atomic_t detached_child = 0;
volatile std::sig_atomic_t has_signalled_child = 0;

void signal_detached_child(int number) {
  has_signalled_child = 1;
  ::kill(detached_child, number);
}

/// Those above stderr that are not close-on-exec, as all of hvdrun's own are.
std::vector<UniqueFd> inherited_descriptors() {
  std::vector<UniqueFd> found;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", ignored), end; entry != end;
       entry.increment(ignored)) {
    const int fd = parse_number<int>(entry->path().filename().string()).value_or(0);
    if (fd > STDERR_FILENO && ::fcntl(fd, F_GETFD) == 0) found.emplace_back(fd);
  }
  return found;
}

void replace_with_null_device(int fd) {
  const UniqueFd null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  ::dup2(null.get(), fd);
}

DetachedStart await_start(pid_t child, const UniqueFd& from_child) {
  detached_child = child;
  for (const int number : stop_signals()) std::signal(number, signal_detached_child);
  std::array<char, 64> id{};
  const ssize_t size = ::read(from_child.get(), id.data(), id.size());
  if (size > 0 && has_signalled_child == 0) return {std::string(id.data(), size)};
  int status = 0;
  if (::waitpid(child, &status, 0) != child) throw_errno("cannot wait for the job's start");
  return {"", WIFSIGNALED(status) ? exit_status::for_signal(WTERMSIG(status)) : WEXITSTATUS(status)};
}

}  // namespace

std::optional<DetachedStart> Detachment::fork() {
  Pipe pipe;
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = ::fork();
  if (child < 0) throw_errno("cannot detach");
  if (child > 0) {
    pipe.write.reset();
    return await_start(child, pipe.read);
  }
  ::setsid();
  // --stop sends it.
  std::signal(SIGTERM, SIG_DFL);
  to_parent_ = std::move(pipe.write);
  inherited_ = inherited_descriptors();
  if (::isatty(STDIN_FILENO) != 0) replace_with_null_device(STDIN_FILENO);
  replace_with_null_device(STDOUT_FILENO);
  return std::nullopt;
}

void Detachment::release(const std::string& job_id) {
  if (!to_parent_) return;
  inherited_.clear();
  replace_with_null_device(STDERR_FILENO);
  write_all(to_parent_.get(), job_id);
  to_parent_.reset();
}

}  // namespace hvdrun
