#include "launcher/agent/guardian.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

#include "common/files.hpp"
#include "launcher/agent/process_tree.hpp"

namespace hvdrun {
namespace {

constexpr const char* kGuardianName = "hvd-guardian";

/// Passes stop signals on to the agent, and returns its wait status.
int outlive(pid_t agent, const sigset_t& signals) {
  while (true) {
    const int signal = ::sigwaitinfo(&signals, nullptr);
    if (signal > 0 && signal != SIGCHLD) ::kill(agent, signal);
    int status = 0;
    if (::waitpid(agent, &status, WNOHANG) == agent) return status;
  }
}

/// So that the driver learns of the signal, and not of an exit status.
void die_of(int signal) {
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  ::raise(signal);
}

}  // namespace

int run_under_guardian(char* own_name, const GuardedMain& agent) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  std::signal(SIGCHLD, SIG_DFL);
  // The agent unblocks them once it has handlers.
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  become_subreaper();
  const JobFolders folders;
  Pipe lifeline;

  const pid_t child = ::fork();
  if (child < 0) throw_errno("cannot start the agent's process");
  if (child == 0) {
    lifeline.write.reset();
    // Apart, so that a signal to one's process group leaves the other to clear up.
    ::setsid();
    agent(folders, std::move(lifeline.read));
    std::_Exit(EXIT_FAILURE);
  }

  ::prctl(PR_SET_NAME, kGuardianName);
  std::strncpy(own_name, kGuardianName, std::strlen(own_name));
  const int status = outlive(child, signals);
  kill_descendants();
  folders.remove();
  if (WIFSIGNALED(status)) die_of(WTERMSIG(status));
  return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

}  // namespace hvdrun
