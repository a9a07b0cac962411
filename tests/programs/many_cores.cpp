// Preloaded, it reports 8 usable cores, so that hvdrun does not take a few ranks for oversubscribed.
#include <sched.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int sched_getaffinity(pid_t /*pid*/, size_t bytes, cpu_set_t* mask) noexcept {
  CPU_ZERO_S(bytes, mask);
  for (int core = 0; core < 8; ++core) CPU_SET_S(core, bytes, mask);
  return 0;
}
