#include "launcher/agent/workers/process_table.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

/// As proc(5) numbers them.
enum StatField : std::size_t {
  kState = 3,
  kParent = 4,
  kGroup = 5,
  kSession = 6,
  kKernelFlags = 9,
  kUserTicks = 14,
  kSystemTicks = 15,
  kResidentPages = 24,
  kBlockedSignals = 32,
  kIgnoredSignals = 33,
  kCaughtSignals = 34,
};
/// Shells and posix_spawn block them all around a fork, which says nothing about what the program handles.
constexpr std::uint64_t kBlockableSignals = 0x7fffffff & ~(1U << (SIGKILL - 1) | 1U << (SIGSTOP - 1));
/// PF_FORKNOEXEC.
constexpr std::uint64_t kForkedFlag = 0x40;
/// PF_EXITING, PF_DUMPCORE and PF_SIGNALED.
constexpr std::uint64_t kDyingFlags = 0x4 | 0x200 | 0x400;

}  // namespace

std::optional<Process> parse_process(std::string_view stat) {
  // "pid (name) state parent ...", where the name may hold anything.
  const auto fields = split_words(stat.substr(stat.rfind(')') + 1));
  if (fields.size() <= kCaughtSignals - kState) return std::nullopt;
  const auto number = [&](StatField field) { return parse_number<std::uint64_t>(fields[field - kState]).value_or(0); };
  const std::uint64_t blocked = number(kBlockedSignals);
  const bool is_forking = (blocked & kBlockableSignals) == kBlockableSignals;
  return Process{.pid = parse_number<pid_t>(stat.substr(0, stat.find(' '))).value_or(0),
                 .name = std::string(stat.substr(stat.find('(') + 1, stat.rfind(')') - stat.find('(') - 1)),
                 .parent = static_cast<pid_t>(number(kParent)),
                 .group = static_cast<pid_t>(number(kGroup)),
                 .session = static_cast<pid_t>(number(kSession)),
                 .state = fields.front().front(),
                 .is_dying = (number(kKernelFlags) & kDyingFlags) != 0,
                 .cpu_seconds = static_cast<double>(number(kUserTicks) + number(kSystemTicks)) /
                                static_cast<double>(::sysconf(_SC_CLK_TCK)),
                 .resident_bytes = number(kResidentPages) * ::sysconf(_SC_PAGESIZE),
                 .handled_signals = (is_forking ? 0 : blocked) | number(kCaughtSignals),
                 .ignored_signals = number(kIgnoredSignals),
                 .is_only_forked = (number(kKernelFlags) & kForkedFlag) != 0};
}

std::optional<Process> read_process(pid_t pid) {
  return parse_process(try_read_file("/proc/" + std::to_string(pid) + "/stat").value_or(""));
}

std::uint64_t read_io_bytes(pid_t pid) {
  const std::string text = try_read_file(fmt::format("/proc/{}/io", pid)).value_or("");
  std::uint64_t bytes = 0;
  for (const std::string_view line : split(text, '\n')) {
    if (!line.starts_with("rchar: ") && !line.starts_with("wchar: ")) continue;
    bytes += parse_number<std::uint64_t>(line.substr(line.find(' ') + 1)).value_or(0);
  }
  return bytes;
}

bool catches_signal(pid_t pid, int signal) {
  constexpr std::string_view kField = "\nSigCgt:\t";
  const std::string status = try_read_file(fmt::format("/proc/{}/status", pid)).value_or("");
  const std::size_t field = status.find(kField);
  if (field == std::string::npos || signal < 1 || signal > 64) return false;
  return ((std::strtoull(&status[field + kField.size()], nullptr, 16) >> (signal - 1)) & 1) != 0;
}

bool waits_on_futex(pid_t pid) {
  return contains_any(try_read_file(fmt::format("/proc/{}/wchan", pid)).value_or(""), {"futex"});
}

std::string& orphan_mark() {
  static std::string mark;
  return mark;
}

pid_t& spared_session() {
  static pid_t session = 0;
  return session;
}

std::vector<Process> read_descendants() {
  const auto is_own_orphan = [](const Process& process) {
    return !orphan_mark().empty() && process.parent == 1 &&
           contains_any(try_read_file(fmt::format("/proc/{}/environ", process.pid)).value_or(""), {orphan_mark()});
  };
  std::multimap<pid_t, Process> children;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry("/proc", ignored), end; entry != end; entry.increment(ignored)) {
    const auto pid = parse_number<pid_t>(entry->path().filename().string());
    if (const auto process = pid ? read_process(*pid) : std::nullopt)
      children.emplace(is_own_orphan(*process) ? ::getpid() : process->parent, *process);
  }
  std::vector<Process> found = {{.pid = ::getpid()}};
  for (std::size_t i = 0; i < found.size(); ++i) {
    const auto [first, last] = children.equal_range(found[i].pid);
    for (auto child = first; child != last; ++child) found.push_back(child->second);
    children.erase(first, last);
  }
  found.erase(found.begin());
  if (spared_session() != 0)
    std::erase_if(found, [](const Process& process) { return process.session == spared_session(); });
  return found;
}

std::vector<Process> read_tree(pid_t root) {
  std::vector<Process> tree;
  for (std::vector<pid_t> unread = {root}; !unread.empty();) {
    const auto process = read_process(unread.back());
    unread.pop_back();
    if (!process) continue;
    tree.push_back(*process);
    const std::string children = try_read_file(fmt::format("/proc/{0}/task/{0}/children", process->pid)).value_or("");
    for (const std::string_view child : split_words(children)) unread.push_back(parse_number<pid_t>(child).value_or(0));
  }
  return tree;
}

std::vector<Process> session_tree(const std::vector<Process>& descendants, pid_t session) {
  std::vector<Process> family;
  std::set<pid_t> pids;
  for (const Process& process : descendants) {
    if (process.session != session && !pids.contains(process.parent)) continue;
    family.push_back(process);
    pids.insert(process.pid);
  }
  return family;
}

}  // namespace hvdrun
