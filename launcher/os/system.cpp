#include "launcher/os/system.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <pwd.h>

#include <array>
#include <chrono>
#include <climits>
#include <csignal>
#include <filesystem>
#include <random>

#include "common/environment.hpp"

namespace hvdrun {

Account current_account() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  ::getpwuid_r(::getuid(), &entry, strings.data(), strings.size(), &found);
  if (found != nullptr) return {entry.pw_name, entry.pw_dir};
  const Environment variables = read_environment();
  return {lookup(variables, "USER").value_or(std::to_string(::getuid())), lookup(variables, "HOME").value_or("/")};
}

std::string program_directory() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

std::int64_t unix_microseconds() {
  return std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string random_token(int digits) {
  std::random_device entropy;
  std::string token;
  while (std::ssize(token) < digits) token += "0123456789abcdef"[entropy() % 16];
  return token;
}

std::vector<int> stop_signals() { return unless_ignored({SIGINT, SIGTERM, SIGHUP, SIGQUIT}); }

std::vector<int> warning_signals() { return {SIGUSR1, SIGUSR2, SIGXCPU, SIGURG, SIGALRM}; }

std::vector<int> unless_ignored(std::vector<int> signals) {
  std::erase_if(signals, [](int number) {
    struct sigaction current {};
    return ::sigaction(number, nullptr, &current) == 0 && current.sa_handler == SIG_IGN;
  });
  return signals;
}

void occupy_standard_descriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

constexpr int kOwnPagesBytes = 1 << 20;

void keep_spare_heap() {
  ::mallopt(M_ARENA_MAX, 1);
  ::mallopt(M_TRIM_THRESHOLD, 4 << 20);
  ::mallopt(M_MMAP_THRESHOLD, kOwnPagesBytes);
}

void make_room_for(std::size_t bytes) {
  if (bytes >= kOwnPagesBytes) ::malloc_trim(0);
}

}  // namespace hvdrun
