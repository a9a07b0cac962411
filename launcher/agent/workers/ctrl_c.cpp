#include "launcher/agent/workers/ctrl_c.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/agent/workers/process_tree.hpp"

namespace hvdrun {
namespace {

constexpr int kNoSignal = 0;

bool ignores(const Process& process, int signal) { return (process.ignored_signals >> (signal - 1) & 1) != 0; }

/// A shell must get its signal at once, or it would go on to the script's next command, and it passes none on. Nothing
/// in /proc but its name tells it from a wrapper that does pass signals on, such as timeout.
bool is_shell(const Process& process) {
  std::error_code gone;
  const std::string program = std::filesystem::read_symlink(fmt::format("/proc/{}/exe", process.pid), gone).filename();
  constexpr std::array kShells = {"sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish", "busybox"};
  return std::ranges::count(kShells, program) > 0;
}

/// PyTorch's data loaders handle SIGTERM, but their death by it raises an error in the trainer that is saving.
bool is_helper(const Process& process) {
  const std::string command = try_read_file(fmt::format("/proc/{}/cmdline", process.pid)).value_or("");
  const bool is_rank_from_standby = process.pid == process.session && process.parent == ::getpid();
  return (process.is_only_forked && !is_rank_from_standby) || contains_any(command, {"from multiprocessing"});
}

std::set<pid_t> ancestors_of(const std::vector<Process>& tree, const Process& process) {
  std::set<pid_t> ancestors = {process.parent};
  // Parents come before their children.
  std::for_each(tree.rbegin(), tree.rend(), [&](const Process& member) {
    if (ancestors.contains(member.pid)) ancestors.insert(member.parent);
  });
  return ancestors;
}

bool takes_sigint(const std::vector<Process>& tree, const Process& main) {
  if (handles(main, SIGTERM) || ignores(main, SIGINT)) return false;
  if (ignores(main, SIGTERM) && !handles(main, SIGINT)) return false;
  // The main process may be a launcher script, no smaller than the program that it has started.
  const auto is_program_with_handler = [&](const Process& process) {
    return process.session == main.session && handles(process, SIGTERM) && !is_helper(process) &&
           ancestors_of(tree, process).contains(main.pid);
  };
  return std::ranges::none_of(tree, is_program_with_handler);
}

/// A group whose members all get one signal gets it as a whole, which a member that is forking cannot escape.
void send(const std::vector<Process>& descendants, const std::set<pid_t>& sessions,
          const std::map<pid_t, int>& signals) {
  std::map<pid_t, std::set<int>> signals_by_group;
  for (const Process& process : descendants) signals_by_group[process.group].insert(signals.at(process.pid));
  std::map<int, std::set<pid_t>> targets;
  for (const Process& process : descendants) {
    const bool as_group = sessions.contains(process.session) && signals_by_group[process.group].size() == 1;
    targets[signals.at(process.pid)].insert(as_group ? -process.group : process.pid);
  }
  for (const int signal : {SIGINT, SIGTERM}) signal_each(targets[signal], signal);
}

bool is_gone(pid_t pid) { return read_process(pid).value_or(Process{.state = 'Z'}).state == 'Z'; }

}  // namespace

CtrlC::CtrlC(const std::set<pid_t>& sessions, const std::map<pid_t, pid_t>& main_processes) {
  const std::vector<Process> descendants = read_descendants();
  std::map<pid_t, int> signals;
  for (const Process& process : descendants) signals[process.pid] = SIGTERM;
  for (const auto& [session, main_pid] : main_processes) {
    const std::vector<Process> tree = session_tree(descendants, session);
    auto main = std::ranges::find(tree, main_pid, &Process::pid);
    // A script's short command may have ended since it was chosen.
    if (main == tree.end()) main = std::ranges::find(tree, session, &Process::pid);
    if (main == tree.end() || !takes_sigint(tree, *main)) continue;
    Rank& rank = interrupted_[session];
    rank.main = main->pid;
    const std::set<pid_t> ancestors = ancestors_of(tree, *main);
    for (const Process& process : tree) {
      if (is_shell(process)) {
        signals[process.pid] = handles(process, SIGTERM) ? SIGTERM : SIGINT;
      } else if (ancestors.contains(process.pid)) {
        signals[process.pid] = kNoSignal;
        rank.wrappers.insert(process.pid);
      } else {
        signals[process.pid] = SIGINT;
      }
    }
  }
  send(descendants, sessions, signals);
}

bool CtrlC::terminate_leftovers() {
  std::set<pid_t> ended;
  for (auto& [session, rank] : interrupted_) {
    if (!is_gone(rank.main)) continue;
    signal_each(rank.wrappers, SIGTERM);
    rank.wrappers.clear();
    if (is_gone(session)) ended.insert(session);
  }
  for (const pid_t session : ended) interrupted_.erase(session);
  if (!ended.empty()) signal_sessions(SIGTERM, ended);
  return !interrupted_.empty();
}

}  // namespace hvdrun
