// A barrier for the ranks of one host. A rank shows its arrival in a cache line of its own, which has room for a note
// to the others.
#pragma once

#include <array>
#include <atomic>

#include "worker_runtime/backends/backend.hpp"

namespace hvd::detail {

class SharedBarrier : common::NonMovable {
 public:
  struct Note {
    std::int64_t number;
    std::array<std::uint64_t, 6> words;
  };

  static std::size_t bytes_for(int size);

  /// `memory` is zeros at first, and aligned to a cache line. The backend makes progress during waits.
  SharedBarrier(Bytes memory, int rank, int size, bool oversubscribed, Backend& backend, Interruption& interruption);

  /// How often this rank has arrived.
  unsigned count() const { return count_; }
  /// For the next arrival. Write it last, since the peers poll its line.
  Note& own_note() { return arrival(rank_, count_ + 1).note; }
  /// Of the last arrival.
  const Note& note_of(int peer) const { return arrival(peer, count_).note; }

  void arrive_and_wait();
  /// Promises to arrive, and waits a moment. Returns whether all peers have promised or come.
  bool meet_peers();
  /// Tells the peers that this rank will not come again.
  void abandon();

 private:
  struct alignas(kCacheLine) Header {
    std::atomic<std::uint32_t> sleepers;
    std::atomic<std::uint32_t> wakeups;
    std::atomic<bool> abandoned;
  };
  /// Each rank has two, which take turns.
  struct alignas(kCacheLine) Arrival {
    std::atomic<std::uint32_t> count;
    std::atomic<std::uint32_t> promised_count;
    Note note;
  };

  /// Where a rank last arrived. It rarely changes, so its line stays in the peers' caches.
  struct alignas(kCacheLine) Place {
    std::atomic<int> core_plus_one;
  };

  Arrival& arrival(int rank, unsigned count) const { return arrivals_[2 * rank + count % 2]; }
  bool peers_have_arrived() const;
  void publish_core();
  /// False until this rank has published its core, which oversubscribed ranks never do.
  bool shares_core() const;
  template <class Condition>
  bool spin_until(const Condition& holds, bool core_is_shared, std::chrono::microseconds limit) const;
  void wait_for_peers();
  void wake_all();

  Header& header_;
  Arrival* arrivals_;
  Place* places_;
  int rank_;
  int size_;
  bool oversubscribed_;
  Backend& backend_;
  Interruption& interruption_;
  unsigned count_ = 0;
  int core_plus_one_ = 0;
  unsigned waits_on_shared_core_ = 0;
};

}  // namespace hvd::detail
