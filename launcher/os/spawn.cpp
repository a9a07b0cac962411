// The only file that includes Boost.Process, which is slow to compile.
#include "launcher/os/spawn.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/close_range.h>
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

// With std::filesystem, Boost.Process 1.81 relies on these without including them.
#include <boost/asio/io_context.hpp>
#include <boost/optional.hpp>
#include <boost/type_traits.hpp>
#include <boost/version.hpp>
#if BOOST_VERSION < 108600
#define BOOST_PROCESS_USE_STD_FS
#endif
#include <boost/process/v2/posix/vfork_launcher.hpp>
#include <boost/process/v2/process.hpp>

#include "common/blocked_signals.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/os/bare_thread.hpp"

namespace hvdrun {
namespace {

namespace process = boost::process::v2;
// A fork would copy the page tables, which grow with the hosts, once for each of them.
using Launcher = process::posix::vfork_launcher;

std::optional<rlimit> inherited_descriptor_limit;

std::vector<const char*> null_terminated(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  pointers.push_back(nullptr);
  return pointers;
}

/// A Boost.Process initialiser. The on_exec_ members run in the child, on the parent's memory, so they only make
/// system calls.
class ChildSetup {
 public:
  explicit ChildSetup(const SpawnRequest& request)
      : request_(request), null_device_(::open("/dev/null", O_RDWR | O_CLOEXEC)) {
    for (const auto& [name, value] : request.environment) variables_.emplace_back(name).append("=").append(value);
    variable_pointers_ = null_terminated(variables_);
    for (const int cpu : request.cpus) CPU_SET_S(cpu, sizeof cpus_, cpus_.data());
  }

  template <class... Ignored>
  boost::system::error_code on_setup(process::posix::default_launcher& launcher, Ignored&&... /*unused*/) {
    launcher.env = variable_pointers_.data();
    return {};
  }

  template <class... Ignored>
  boost::system::error_code on_exec_setup(Ignored&&... /*unused*/) {
    if (prepare_child()) return {};
    return {errno, boost::system::system_category()};
  }

  /// Boost.Process would call exit(), and with it the parent's exit handlers.
  template <class... Ignored>
  void on_exec_error(Ignored&&... /*unused*/) {
    ::_exit(127);
  }

  /// Boost.Process would leave a zombie.
  template <class... Ignored>
  void on_error(process::posix::default_launcher& launcher, Ignored&&... /*unused*/) {
    while (launcher.pid > 0 && ::waitpid(launcher.pid, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

 private:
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
      if (::dup2(source >= 0 ? source : null_device_.get(), target++) < 0) return false;
    }
    ::syscall(SYS_close_range, target, ~0U, CLOSE_RANGE_CLOEXEC);
    if (inherited_descriptor_limit) ::setrlimit(RLIMIT_NOFILE, &*inherited_descriptor_limit);
    if (!request_.cpus.empty() && ::sched_setaffinity(0, sizeof cpus_, cpus_.data()) != 0) return false;
    return request_.folder.empty() || ::chdir(request_.folder.c_str()) == 0;
  }

  const SpawnRequest& request_;
  UniqueFd null_device_;
  pid_t parent_ = ::getpid();
  std::vector<std::string> variables_;
  std::vector<const char*> variable_pointers_;
  std::array<cpu_set_t, 8> cpus_{};
};

pid_t launch(const std::string& program, const std::vector<std::string>& words, const SpawnRequest& request,
             boost::system::error_code& error) {
  // No handler of ours may run in the child.
  const BlockedSignals blocked;
  // A context of its own, because the launcher's fork hooks rebuild the reactor of the one that it is given.
  boost::asio::io_context unused_context;
  ChildSetup setup(request);
  std::vector<const char*> arguments = null_terminated(words);
  const char** argv = arguments.data();
  auto child = Launcher()(unused_context.get_executor(), error, program, argv, setup);
  const pid_t pid = child.id();
  child.detach();
  return pid;
}

bool looks_like_text(const std::string& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 128> start{};
  const ssize_t count = ::read(file.get(), start.data(), start.size());
  return count >= 0 && std::string_view(start.data(), count).find('\0') == std::string_view::npos;
}

std::string from_folder(const std::string& path, const std::string& folder) {
  return path.starts_with('/') || folder.empty() ? path : folder + "/" + path;
}

pid_t spawn_from_this_thread(const SpawnRequest& request) {
  const std::string program = find_program(request.command.front(), request.environment, request.folder);
  boost::system::error_code error;
  pid_t pid = launch(program, request.command, request, error);
  if (error.value() == ENOEXEC && looks_like_text(from_folder(program, request.folder))) {
    // A script without a #! line, which execvp and every shell would run too.
    std::vector<std::string> words = {"/bin/sh", program};
    words.insert(words.end(), request.command.begin() + 1, request.command.end());
    error.clear();
    pid = launch(words.front(), words, request, error);
  }
  if (error) throw std::system_error(error.value(), std::generic_category(), request.command.front());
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
  run_with_only(streams, [&](std::span<const UniqueFd> copies) {
    SpawnRequest own = request;
    own.input = copies[0].get();
    own.output = copies[1].get();
    own.errors = copies[2].get();
    pid = spawn_from_this_thread(own);
  });
  return pid;
}

std::string find_program(const std::string& name, const Environment& environment, const std::string& folder) {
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
    const std::string path = from_folder(candidate, folder);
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
