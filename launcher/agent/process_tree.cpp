#include "launcher/agent/process_tree.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>
#include <vector>

#include "common/files.hpp"
#include "launcher/agent/process_table.hpp"

namespace hvdrun {

void become_subreaper() {
  if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("cannot become a subreaper");
}

bool has_children() {
  siginfo_t unused{};
  return ::waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

bool has_descendants_in(const std::set<pid_t>& sessions) {
  const std::vector<Process> all = read_descendants();
  return std::any_of(all.begin(), all.end(),
                     [&](const Process& process) { return sessions.contains(process.session); });
}

void signal_descendants(int signal, const std::set<pid_t>& sessions) {
  if (!has_children()) return;
  std::set<pid_t> targets;
  for (const Process& process : read_descendants())
    targets.insert(sessions.contains(process.session) ? -process.group : process.pid);
  for (const pid_t target : targets) {
    ::kill(target, signal);
    // A stopped process could not act on it.
    if (signal == SIGTERM) ::kill(target, SIGCONT);
  }
}

void kill_descendants() {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  for (std::chrono::milliseconds pause(1); has_children() && std::chrono::steady_clock::now() < give_up; ++pause) {
    signal_descendants(SIGKILL);
    std::this_thread::sleep_for(pause);
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
  }
}

}  // namespace hvdrun
