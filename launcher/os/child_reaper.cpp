#include "launcher/os/child_reaper.hpp"

#include <sys/wait.h>

#include <csignal>

#include "common/text.hpp"

namespace hvdrun {

ExitStatus ExitStatus::from_wait_status(int status) {
  if (WIFSIGNALED(status)) return {.signal = WTERMSIG(status), .core_dumped = WCOREDUMP(status) != 0};
  return {.code = WEXITSTATUS(status)};
}

std::string ExitStatus::describe() const {
  return signal == 0 ? "exited with status " + std::to_string(code) : "was killed by " + signal_name(signal);
}

ChildReaper::ChildReaper(EventLoop& loop, Callback on_reaped)
    : on_reaped_(std::move(on_reaped)), child_signals_(loop, {SIGCHLD}, [this](int) { reap(); }) {}

void ChildReaper::reap() {
  int status = 0;
  if (on_reaped_) {
    for (pid_t pid = ::waitpid(-1, &status, WNOHANG); pid > 0; pid = ::waitpid(-1, &status, WNOHANG))
      deliver(pid, status);
    on_reaped_();
    return;
  }
  // Polling each of thousands of children is slow, and needed only when another thread's child is first in line.
  for (siginfo_t first{}; true; first = {}) {
    if (::waitid(P_ALL, 0, &first, WEXITED | WNOHANG | WNOWAIT) != 0 || first.si_pid == 0) return;
    if (!watched_.contains(first.si_pid) || ::waitpid(first.si_pid, &status, WNOHANG) != first.si_pid) break;
    deliver(first.si_pid, status);
  }
  // Looks each successor up anew, because a callback may add or remove children.
  for (auto child = watched_.begin(); child != watched_.end();) {
    const pid_t pid = child->first;
    if (::waitpid(pid, &status, WNOHANG) == pid) deliver(pid, status);
    child = watched_.upper_bound(pid);
  }
}

void ChildReaper::deliver(pid_t pid, int status) {
  const auto child = watched_.extract(pid);
  if (child && child.mapped()) child.mapped()(ExitStatus::from_wait_status(status));
}

ChildProcess::ChildProcess(ChildReaper& reaper, const SpawnRequest& request, std::function<void(ExitStatus)> on_exit)
    : ChildProcess(reaper, spawn(request), std::move(on_exit)) {}

ChildProcess::ChildProcess(ChildReaper& reaper, pid_t child, std::function<void(ExitStatus)> on_exit)
    : reaper_(reaper), pid_(child) {
  reaper_.watched_[pid_] = [this, on_exit = std::move(on_exit)](ExitStatus status) {
    running_ = false;
    on_exit(status);
  };
}

ChildProcess::~ChildProcess() {
  if (!running_) return;
  reaper_.watched_[pid_] = {};
  ::kill(-pid_, SIGTERM);
}

}  // namespace hvdrun
