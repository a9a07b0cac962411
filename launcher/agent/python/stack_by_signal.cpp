#include "launcher/agent/python/stack_by_signal.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/agent/python/hook_files.hpp"
#include "launcher/agent/python/python_stack.hpp"
#include "launcher/agent/workers/process_table.hpp"

namespace hvdrun {
namespace {

constexpr std::chrono::milliseconds kStackPollInterval{25};
constexpr int kPollsForEachSignal = 20;

/// Empty if the process has none, or has closed it.
UniqueFd open_stack_file(pid_t pid) {
  const std::string mark = fmt::format("{}.stack.", HookFiles::kArchiveName);
  std::error_code gone;
  for (std::filesystem::directory_iterator fd(fmt::format("/proc/{}/fd", pid), gone), end; fd != end;
       fd.increment(gone)) {
    if (!contains_any(std::filesystem::read_symlink(fd->path(), gone).string(), {mark})) continue;
    return UniqueFd(::open(fd->path().c_str(), O_RDONLY | O_CLOEXEC));
  }
  return {};
}

/// Whether the main thread is in a wait that a signal's handler ends, and after which the program would go on as if its
/// own signal had come or its time were up. Python's time.sleep() uses none of these, but native code does.
bool is_woken_by_any_signal(pid_t pid) {
  if (contains_any(try_read_file(fmt::format("/proc/{}/wchan", pid)).value_or(""), {"pause", "sigsuspend"}))
    return true;
  const std::string call = try_read_file(fmt::format("/proc/{}/syscall", pid)).value_or("");
  const std::vector<std::string_view> words = split_words(call);
  if (words.size() < 3) return false;
  const int number = parse_number<int>(words[0]).value_or(-1);
  // One that a debugger has interrupted no longer says what it is.
  if (number == SYS_nanosleep || number == SYS_restart_syscall) return true;
#ifdef SYS_poll
  if (number == SYS_poll) return words[2] == "0x0";
#endif
  // The second argument has the flag for a deadline, or the number of descriptors.
  return (number == SYS_clock_nanosleep || number == SYS_ppoll) && words[2] == "0x0";
}

}  // namespace

StackBySignal::StackBySignal(EventLoop& loop, pid_t pid, std::function<void(std::vector<std::string>)> done)
    : pid_(pid), done_(std::move(done)), file_(open_stack_file(pid)), timer_(loop) {
  timer_.after({}, [this] { begin(); });
}

void StackBySignal::begin() {
  // Ranks that were forked from one Python share its file, and take turns.
  if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return timer_.after(kStackPollInterval, [this] { begin(); });
  ::lseek(file_.get(), 0, SEEK_END);
  poll(0);
}

bool StackBySignal::send(int signal) const {
  return file_ && catches_signal(pid_, signal) && !read_process(pid_).value_or(Process{}).is_stopped() &&
         !is_woken_by_any_signal(pid_) && ::syscall(SYS_tgkill, pid_, pid_, signal) == 0;
}

void StackBySignal::poll(int polls) {
  std::array<char, 65536> block{};
  const ssize_t count = ::read(file_.get(), block.data(), block.size());
  dump_.append(block.data(), std::max<ssize_t>(count, 0));
  bool is_over = polls == 2 * kPollsForEachSignal || (count <= 0 && !dump_.empty());
  if (!is_over && dump_.empty() && polls % kPollsForEachSignal == 0) is_over = !send(SIGRTMAX - (polls == 0 ? 4 : 3));
  if (!is_over) return timer_.after(kStackPollInterval, [this, polls] { poll(polls + 1); });
  file_.reset();
  std::error_code gone;
  done_(parse_python_stack(dump_, std::filesystem::read_symlink(fmt::format("/proc/{}/cwd", pid_), gone).string())
            .frames);
}

}  // namespace hvdrun
