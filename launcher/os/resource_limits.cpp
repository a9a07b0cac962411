#include "launcher/os/resource_limits.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

/// The numbers of these differ between architectures, so messages go by this order.
constexpr std::array kResources = {RLIMIT_CORE,    RLIMIT_CPU,    RLIMIT_DATA,   RLIMIT_FSIZE,
                                   RLIMIT_MEMLOCK, RLIMIT_STACK,  RLIMIT_AS,     RLIMIT_NPROC,
                                   RLIMIT_NOFILE,  RLIMIT_RSS,    RLIMIT_LOCKS,  RLIMIT_MSGQUEUE,
                                   RLIMIT_NICE,    RLIMIT_RTPRIO, RLIMIT_RTTIME, RLIMIT_SIGPENDING};

rlimit limit_of(decltype(RLIMIT_CORE) resource) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  return limit;
}

}  // namespace

ProcessLimits read_process_limits() {
  ProcessLimits limits{.umask = ::umask(0)};
  ::umask(limits.umask);
  for (const auto resource : kResources) limits.soft_limits.push_back(limit_of(resource).rlim_cur);
  return limits;
}

void apply_process_limits(const ProcessLimits& limits) {
  ::umask(limits.umask);
  for (std::size_t i = 0; i < std::min(kResources.size(), limits.soft_limits.size()); ++i) {
    rlimit limit = limit_of(kResources[i]);
    const rlim_t lowest = kResources[i] == RLIMIT_MEMLOCK ? limit.rlim_cur : 0;
    limit.rlim_cur = std::clamp<rlim_t>(limits.soft_limits[i], lowest, limit.rlim_max);
    ::setrlimit(kResources[i], &limit);
  }
}

bool is_out_of_descriptors(int wanted) {
  std::vector<UniqueFd> trials;
  while (std::ssize(trials) < wanted) {
    trials.emplace_back(::open("/", O_PATH | O_CLOEXEC));
    if (!trials.back()) return errno == EMFILE;
  }
  return false;
}

bool are_pipe_pages_unlimited() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
  ::syscall(SYS_capget, &header, capabilities.data());
  const bool is_capable =
      (capabilities.front().effective & (CAP_TO_MASK(CAP_SYS_ADMIN) | CAP_TO_MASK(CAP_SYS_RESOURCE))) != 0;
  // Only capabilities in the initial user namespace count. That one maps all user ids.
  return (is_capable && try_read_file("/proc/self/uid_map").value_or("").ends_with(" 4294967295\n")) ||
         try_read_file("/proc/sys/fs/pipe-user-pages-soft") == "0\n";
}

std::string with_descriptor_limit(std::string message) {
  // A library may close what it had opened, and report only that it has failed.
  constexpr int kFewDescriptors = 16;
  const bool says_so = contains_any(lower_case(message), {lower_case(error_text(EMFILE))});
  if (!says_so && !is_out_of_descriptors(kFewDescriptors)) return message;
  return fmt::format("{}. The hard limit on open files (ulimit -Hn) is {}; raise it, or use fewer ranks", message,
                     limit_of(RLIMIT_NOFILE).rlim_max);
}

}  // namespace hvdrun
