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

void set_process_name(char* own_name, const char* name) {
  ::prctl(PR_SET_NAME, name);
  std::strncpy(own_name, name, std::strlen(own_name));
}

/// Passes signals on to the child, and returns its wait status. Warning signals go through `lifeline`, if there is one.
int wait_and_forward_signals(pid_t agent, const sigset_t& signals, const UniqueFd& guardian_pipe = {}) {
  while (true) {
    const int signal = ::sigwaitinfo(&signals, nullptr);
    if (guardian_pipe && std::ranges::count(warning_signals(), signal) > 0) {
      write_all(guardian_pipe.get(), std::string(1, static_cast<char>(signal)));
    } else if (signal > 0 && signal != SIGCHLD) {
      ::kill(agent, signal);
    }
    int status = 0;
    if (::waitpid(agent, &status, WNOHANG) == agent) return status;
  }
}

/// Returns the child's exit status, or raises the signal that killed it, so that the driver sees the same end.
int exit_like(int status) {
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  std::signal(WTERMSIG(status), SIG_DFL);
  ::raise(WTERMSIG(status));
  return EXIT_FAILURE;
}

/// The driver cannot rely on the connection closing: other processes of the login can keep it open.
void report_agent_failure(int status) {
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
      set_process_name(own_name, "hvd-login");
      return exit_like(wait_and_forward_signals(guardian, signals));
    }
  }
  const JobDirectories directories;
  become_subreaper(directories.temporary());
  Pipe guardian_pipe;

  const pid_t child = ::fork();
  if (child < 0) throw_errno("cannot start the agent's process");
  if (child == 0) {
    guardian_pipe.write.reset();
    // In separate sessions, a signal to the agent's or the guardian's process group leaves the other to clean up.
    ::setsid();
    agent(directories, std::move(guardian_pipe.read));
    std::_Exit(EXIT_FAILURE);
  }

  set_process_name(own_name, "hvd-guardian");
  const int status = wait_and_forward_signals(child, signals, guardian_pipe.write);
  kill_descendants();
  directories.remove();
  if (status != 0) report_agent_failure(status);
  return exit_like(status);
}

}  // namespace hvdrun
