#include "launcher/os/spawn.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <optional>
#include <system_error>

#include "common/blocked_signals.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/os/bare_thread.hpp"
#include "launcher/os/resource_limits.hpp"

namespace hvdrun {
namespace {

std::optional<rlimit> inherited_descriptor_limit;

std::vector<const char*> null_terminated(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  pointers.push_back(nullptr);
  return pointers;
}

/// Through /proc, since close_range is missing in older kernels and blocked in many containers.
bool close_other_descriptors_on_exec() {
  const int directory = ::open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0) return false;
  alignas(dirent64) std::array<char, 4096> entries;
  while (true) {
    const ssize_t size = ::syscall(SYS_getdents64, directory, entries.data(), entries.size());
    if (size <= 0) return size == 0;
    for (ssize_t offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + offset);
      const int fd = parse_number<int>(entry->d_name).value_or(-1);
      if (fd > STDERR_FILENO) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
      offset += entry->d_reclen;
    }
  }
}

/// Starts one child with vfork: a fork would copy the page tables, which grow with the hosts, once for each of them.
/// Boost.Process cannot serve, since it needs pidfd_open, which many containers block.
class ChildStarter {
 public:
  explicit ChildStarter(const SpawnRequest& request)
      : request_(request), null_device_(::open("/dev/null", O_RDWR | O_CLOEXEC)) {
    if (!null_device_) throw_errno("/dev/null");
    for (const auto& [name, value] : request.environment) variables_.emplace_back(name).append("=").append(value);
    for (const int cpu : request.cpus) CPU_SET_S(cpu, sizeof cpus_, cpus_.data());
  }

  /// Returns -1 on failure, and error() says why.
  pid_t start(const std::string& program, const std::vector<std::string>& words) {
    const std::vector<const char*> arguments = null_terminated(words);
    const std::vector<const char*> variables = null_terminated(variables_);
    // No handler of ours may run in the child.
    const BlockedSignals blocked;
    error_ = 0;
    const pid_t pid = ::vfork();
    if (pid == 0) run_child(program.c_str(), arguments.data(), variables.data());
    if (pid < 0) error_ = errno;
    if (error_ == 0) return pid;
    if (pid > 0) ::waitpid(pid, nullptr, 0);
    return -1;
  }

  int error() const { return error_; }

 private:
  /// Runs on the parent's memory, so it only makes system calls.
  [[noreturn]] [[gnu::noinline]] void run_child(const char* program, const char* const* arguments,
                                                const char* const* variables) {
    if (prepare_child()) ::execve(program, const_cast<char* const*>(arguments), const_cast<char* const*>(variables));
    error_ = errno;
    ::_exit(127);
  }

  bool prepare_child() const {
    ::setsid();
    for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
    if (request_.parent_death_signal != 0) {
      ::prctl(PR_SET_PDEATHSIG, request_.parent_death_signal);
      if (::getppid() != parent_) ::_exit(127);
    }
    if (request_.traceable_by_siblings) ::prctl(PR_SET_PTRACER, parent_);
    int target = STDIN_FILENO;
    for (const int source : {request_.input, request_.output, request_.errors}) {
      if (::dup2(source >= 0 ? source : null_device_.get(), target) < 0) return false;
      ++target;
    }
    if (!close_other_descriptors_on_exec()) return false;
    if (inherited_descriptor_limit) ::setrlimit(RLIMIT_NOFILE, &*inherited_descriptor_limit);
    if (request_.limits) apply_process_limits(*request_.limits);
    if (!request_.cpus.empty() && ::sched_setaffinity(0, sizeof cpus_, cpus_.data()) != 0) return false;
    return request_.directory.empty() || ::chdir(request_.directory.c_str()) == 0;
  }

  const SpawnRequest& request_;
  UniqueFd null_device_;
  pid_t parent_ = ::getpid();
  std::vector<std::string> variables_;
  std::array<cpu_set_t, 8> cpus_{};
  volatile int error_ = 0;  ///< The child writes it.
};

bool looks_like_text(const std::string& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 128> start{};
  const ssize_t count = ::read(file.get(), start.data(), start.size());
  return count >= 0 && std::string_view(start.data(), count).find('\0') == std::string_view::npos;
}

std::string from_directory(const std::string& path, const std::string& directory) {
  return path.starts_with('/') || directory.empty() ? path : directory + "/" + path;
}

pid_t spawn_from_this_thread(const SpawnRequest& request) {
  const std::string program = find_program(request.command.front(), request.environment, request.directory);
  ChildStarter starter(request);
  pid_t pid = starter.start(program, request.command);
  if (starter.error() == ENOEXEC && looks_like_text(from_directory(program, request.directory))) {
    // A script without a #! line, which execvp and every shell would run too.
    std::vector<std::string> words = {"/bin/sh", program};
    words.insert(words.end(), request.command.begin() + 1, request.command.end());
    pid = starter.start(words.front(), words);
  }
  if (pid < 0) throw std::system_error(starter.error(), std::generic_category(), request.command.front());
  return pid;
}

}  // namespace

pid_t spawn(const SpawnRequest& request) {
  // A child gets a copy of its thread's descriptor table, and must then close all that is in it.
  constexpr int kManyDescriptors = 256;
  const std::array streams = {request.input, request.output, request.errors};
  if (!request.is_one_of_many || std::ranges::min(streams) < 0 || std::ranges::max(streams) < kManyDescriptors) {
    return spawn_from_this_thread(request);
  }
  pid_t pid = 0;
  run_with_descriptors(streams, [&](std::span<const UniqueFd> copies) {
    SpawnRequest own = request;
    own.input = copies[0].get();
    own.output = copies[1].get();
    own.errors = copies[2].get();
    pid = spawn_from_this_thread(own);
  });
  return pid;
}

std::string find_program(const std::string& name, const Environment& environment, const std::string& directory) {
  std::vector<std::string> candidates;
  if (name.find('/') != std::string::npos) {
    candidates.push_back(name);
  } else if (!name.empty()) {
    const std::string path = lookup(environment, "PATH").value_or("/usr/local/bin:/usr/bin:/bin");
    for (const std::string_view entry : split(path, ':')) {
      candidates.push_back(fmt::format("{}/{}", entry.empty() ? "." : entry, name));
    }
  }
  int problem = ENOENT;
  for (const std::string& candidate : candidates) {
    const std::string path = from_directory(candidate, directory);
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) continue;
    if (S_ISREG(status.st_mode) && ::access(path.c_str(), X_OK) == 0) return candidate;
    problem = EACCES;
  }
  throw std::system_error(problem, std::generic_category(), name);
}

bool is_on_path(const std::string& name, const Environment& environment) try {
  find_program(name, environment, "");
  return true;
} catch (const std::system_error&) {
  return false;
}

void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  inherited_descriptor_limit = limit;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace hvdrun
