#pragma once

#include <set>

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/backends/runtime_thread.hpp"
#include "worker_runtime/rendezvous/departure_queue.hpp"

namespace hvd::detail {

/// Where no agent says that a rank has gone, its closed connection does. A rank that waits for it in shared memory, or
/// behind another rank, would not see that.
class ConnectionMonitor : common::NonMovable {
 public:
  ConnectionMonitor(Backend& world, DepartureQueue::Listener listener)
      : world_(world),
        departures_(std::move(listener)),
        thread_("hvd-connections", std::chrono::milliseconds(100), [this] { check(); }) {}

 private:
  void check() {
    for (int peer = 0; peer < world_.size(); ++peer) {
      if (peer == world_.rank() || lost_.contains(peer) || !world_.has_lost(peer)) continue;
      lost_.insert(peer);
      departures_.add(peer);
    }
    departures_.report_due();
  }

  Backend& world_;
  DepartureQueue departures_;
  std::set<int> lost_;
  PeriodicThread thread_;
};

}  // namespace hvd::detail
