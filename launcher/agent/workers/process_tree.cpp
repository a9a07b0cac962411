#include "launcher/agent/workers/process_tree.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <vector>

#include "common/files.hpp"

namespace hvdrun {

/// Bash with an EXIT trap catches every fatal signal, only to run the trap and die.
bool handles(const Process& process, int signal) {
  const auto catches = [&](int number) { return (process.handled_signals >> (number - 1) & 1) != 0; };
  return catches(signal) && !(process.name == "bash" && catches(SIGILL) && catches(SIGXFSZ) && catches(SIGVTALRM));
}

void signal_each(const std::set<pid_t>& targets, int signal) {
  for (const pid_t target : targets) {
    // A group outside this PID namespace reads as 0, which to kill() means our own; -1 means every process.
    if (std::abs(target) <= 1) continue;
    ::kill(target, signal);
    // A stopped process could not act on it.
    if (signal != SIGKILL) ::kill(target, SIGCONT);
  }
}

void become_subreaper(const std::string& job_directory) {
  if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) orphan_mark() = "=" + job_directory + "/";
}

bool has_children() {
  if (spared_session() != 0) return !read_descendants().empty();
  siginfo_t unused{};
  return ::waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) == 0 ||
         (!orphan_mark().empty() && !read_descendants().empty());
}

bool has_descendants_in(const std::set<pid_t>& sessions) {
  const std::vector<Process> all = read_descendants();
  return std::ranges::any_of(all, [&](const Process& process) { return sessions.contains(process.session); });
}

void signal_descendants(int signal, const std::set<pid_t>& sessions) {
  if (!has_children()) return;
  std::set<pid_t> targets;
  for (const Process& process : read_descendants())
    targets.insert(sessions.contains(process.session) ? -process.group : process.pid);
  signal_each(targets, signal);
}

void signal_sessions(int signal, const std::set<pid_t>& sessions) {
  std::set<pid_t> targets;
  for (const Process& process : read_descendants()) {
    if (sessions.contains(process.session)) targets.insert(-process.group);
  }
  signal_each(targets, signal);
}

void signal_handlers_among(const std::vector<Process>& descendants, pid_t leader, int signal) {
  std::set<pid_t> covered;
  for (const Process& process : session_tree(descendants, leader)) {
    const bool is_below_handler = covered.contains(process.parent);
    if (!is_below_handler && !handles(process, signal)) continue;
    covered.insert(process.pid);
    if (!is_below_handler) ::kill(process.pid, signal);
  }
  if (covered.empty()) ::kill(leader, signal);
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
