#include "launcher/agent/guardian.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <tuple>

#include "common/files.hpp"
#include "launcher/agent/workers/process_tree.hpp"
#include "launcher/os/child_reaper.hpp"
#include "launcher/os/system.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {
namespace {

void take_name(char* own_name, const char* name) {
  ::prctl(PR_SET_NAME, name);
  std::strncpy(own_name, name, std::strlen(own_name));
}

/// Passes signals on to the child, and returns its wait status. Warning signals go through `lifeline`, if there is one.
int outlive(pid_t agent, const sigset_t& signals, const UniqueFd& lifeline = {}) {
  while (true) {
    const int signal = ::sigwaitinfo(&signals, nullptr);
    if (lifeline && std::ranges::count(warning_signals(), signal) > 0) {
      write_all(lifeline.get(), std::string(1, static_cast<char>(signal)));
    } else if (signal > 0 && signal != SIGCHLD) {
      ::kill(agent, signal);
    }
    int status = 0;
    if (::waitpid(agent, &status, WNOHANG) == agent) return status;
  }
}

/// The exit status to end with. After a signal it dies of the same one, so that the driver learns of that.
int end_as(int status) {
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  std::signal(WTERMSIG(status), SIG_DFL);
  ::raise(WTERMSIG(status));
  return EXIT_FAILURE;
}

/// The connection's end would tell the driver too, but other processes of the login can keep it open.
void speak_for_agent(int status) {
  const wire::AgentFailed failed{"its agent " + ExitStatus::from_wait_status(status).describe()};
  const std::string frames = wire::frame_for_driver(failed) + wire::frame_for_driver(wire::ShutdownDone{});
  std::ignore = ::write(STDOUT_FILENO, frames.data(), frames.size());
}

}  // namespace

int run_under_guardian(char* own_name, const GuardedMain& agent) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT}) sigaddset(&signals, signal);
  for (const int signal : warning_signals()) sigaddset(&signals, signal);
  std::signal(SIGCHLD, SIG_DFL);
  // The agent unblocks them once it has handlers.
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  if (has_children()) {
    // A login shell that execs the agent hands it its own background processes, which are not the job's to end.
    const pid_t guardian = ::fork();
    if (guardian < 0) throw_errno("cannot start the guardian's process");
    if (guardian > 0) {
      take_name(own_name, "hvd-login");
      return end_as(outlive(guardian, signals));
    }
  }
  become_subreaper();
  const JobDirectories directories;
  Pipe lifeline;

  const pid_t child = ::fork();
  if (child < 0) throw_errno("cannot start the agent's process");
  if (child == 0) {
    lifeline.write.reset();
    // Apart, so that a signal to one's process group leaves the other to clear up.
    ::setsid();
    agent(directories, std::move(lifeline.read));
    std::_Exit(EXIT_FAILURE);
  }

  take_name(own_name, "hvd-guardian");
  const int status = outlive(child, signals, lifeline.write);
  kill_descendants();
  directories.remove();
  if (status != 0) speak_for_agent(status);
  return end_as(status);
}

}  // namespace hvdrun
