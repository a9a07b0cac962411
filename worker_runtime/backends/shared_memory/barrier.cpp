#include "worker_runtime/backends/shared_memory/barrier.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>

#include <climits>
#include <hvd/error.hpp>
#include <thread>

namespace hvd::detail {
namespace {

using namespace std::chrono_literals;

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

std::size_t SharedBarrier::bytes_for(int size) { return sizeof(Header) + (2 * sizeof(Arrival) + sizeof(Place)) * size; }

SharedBarrier::SharedBarrier(Bytes memory, int rank, int size, bool oversubscribed, Backend& backend,
                             Interruption& interruption)
    : header_(*reinterpret_cast<Header*>(memory.data())),
      arrivals_(reinterpret_cast<Arrival*>(memory.data() + sizeof(Header))),
      places_(reinterpret_cast<Place*>(arrivals_ + 2 * static_cast<std::size_t>(size))),
      rank_(rank),
      size_(size),
      oversubscribed_(oversubscribed),
      backend_(backend),
      interruption_(interruption) {}

void SharedBarrier::arrive_and_wait() {
  ++count_;
  arrival(rank_, count_).count = count_;
  if (!oversubscribed_) publish_core();
  if (!peers_have_arrived()) return wait_for_peers();
  if (header_.sleepers > 0) wake_all();
}

void SharedBarrier::abandon() {
  header_.abandoned = true;
  wake_all();
}

void SharedBarrier::wake_all() {
  ++header_.wakeups;
  ::syscall(SYS_futex, &header_.wakeups, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

bool SharedBarrier::peers_have_arrived() const {
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_ && arrival(peer, count_).count != count_) return false;
  }
  return true;
}

void SharedBarrier::publish_core() {
  const int core_plus_one = ::sched_getcpu() + 1;
  if (core_plus_one == core_plus_one_) return;
  core_plus_one_ = core_plus_one;
  places_[rank_].core_plus_one.store(core_plus_one, std::memory_order_relaxed);
}

bool SharedBarrier::shares_core() const {
  for (int peer = 0; core_plus_one_ > 0 && peer < size_; ++peer) {
    if (peer != rank_ && places_[peer].core_plus_one == core_plus_one_) return true;
  }
  return false;
}

/// Spins while a peer is likely to be moments away, and then yields. One on the same core cannot come during a spin.
template <class Condition>
bool SharedBarrier::spin_until(const Condition& holds, bool core_is_shared, std::chrono::microseconds limit) const {
  const int spins = oversubscribed_ || core_is_shared ? 0 : 2000;
  for (int spin = 0; spin < spins; ++spin) {
    if (holds()) return true;
    relax_cpu();
  }
  const auto end = std::chrono::steady_clock::now() + (oversubscribed_ ? 100us : limit);
  while (std::chrono::steady_clock::now() < end) {
    if (holds()) return true;
    std::this_thread::yield();
  }
  return false;
}

bool SharedBarrier::meet_peers() {
  const unsigned next = count_ + 1;
  arrival(rank_, next).promised_count.store(next, std::memory_order_release);
  const auto are_all_coming = [&] {
    for (int peer = 0; peer < size_; ++peer) {
      if (arrival(peer, next).promised_count != next && arrival(peer, next).count != next) return false;
    }
    return true;
  };
  return spin_until(are_all_coming, shares_core(), 1ms);
}

void SharedBarrier::wait_for_peers() {
  // The kernel looks for an idle core when it wakes a thread, and otherwise only every few ticks. Where there is none,
  // a sleep costs several yields, so only some waits try it.
  constexpr unsigned kWaitsPerSleep = 16;
  const bool core_is_shared = shares_core();
  const bool sleeps_at_once = core_is_shared && waits_on_shared_core_++ % kWaitsPerSleep == 0;
  // The spin outlasts a peer's preemption. The kernel would move it to a sleeper's core, and be slow to part them
  // again.
  if (!sleeps_at_once && spin_until([this] { return peers_have_arrived(); }, core_is_shared, 8ms)) return;
  // The limit paces the calls of make_progress().
  timespec limit{0, 1'000'000};
  const Interruption::Waker waker(interruption_, [this] { wake_all(); });
  ++header_.sleepers;
  for (std::uint32_t seen = header_.wakeups; !peers_have_arrived(); seen = header_.wakeups) {
    if (interruption_.raised() || header_.abandoned) break;
    ::syscall(SYS_futex, &header_.wakeups, FUTEX_WAIT, seen, &limit, nullptr, 0);
    if (!peers_have_arrived()) backend_.make_progress();
    limit.tv_nsec = std::min(limit.tv_nsec + limit.tv_nsec / 4, 50'000'000L);
  }
  --header_.sleepers;
  if (peers_have_arrived()) return;
  // That rank may only have heard a moment sooner of the one that has gone.
  interruption_.check_when_due();
  throw PeerLostError("another rank on this host has lost a peer");
}

}  // namespace hvd::detail
