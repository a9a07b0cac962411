#include "launcher/agent/process_tree.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <map>
#include <thread>
#include <vector>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

struct Process {
  pid_t pid;
  pid_t group;
  pid_t session;
};

std::multimap<pid_t, Process> processes_by_parent() {
  std::multimap<pid_t, Process> children;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry("/proc", ignored), end; entry != end; entry.increment(ignored)) {
    const auto pid = parse_number<pid_t>(entry->path().filename().string());
    if (!pid) continue;
    // "pid (name) state parent group session ...", where the name may hold anything.
    const std::string stat = try_read_file(entry->path() / "stat").value_or("");
    const auto fields = split_words(std::string_view(stat).substr(stat.rfind(')') + 1));
    if (fields.size() < 4) continue;
    const auto field = [&](std::size_t index) { return parse_number<pid_t>(fields[index]).value_or(0); };
    children.emplace(field(1), Process{*pid, field(2), field(3)});
  }
  return children;
}

std::vector<Process> descendants() {
  std::multimap<pid_t, Process> children = processes_by_parent();
  std::vector<Process> found = {{::getpid(), 0, 0}};
  for (std::size_t i = 0; i < found.size(); ++i) {
    while (const auto child = children.extract(found[i].pid)) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

}  // namespace

void become_subreaper() {
  if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("cannot become a subreaper");
}

bool has_children() {
  siginfo_t unused{};
  return ::waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

bool has_descendants_in(const std::set<pid_t>& sessions) {
  const std::vector<Process> all = descendants();
  return std::any_of(all.begin(), all.end(),
                     [&](const Process& process) { return sessions.contains(process.session); });
}

void signal_descendants(int signal, const std::set<pid_t>& sessions) {
  if (!has_children()) return;
  std::set<pid_t> targets;
  for (const Process& process : descendants())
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
