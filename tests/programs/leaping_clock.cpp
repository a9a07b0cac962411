// Preloaded, it makes the wall clock leap a day forward or back between readings.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <ctime>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock, timespec* time) noexcept {
  static std::atomic<long> readings;
  const int result = static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  if (clock == CLOCK_REALTIME) time->tv_sec += (readings++ % 3 - 1) * 86'400;
  return result;
}
