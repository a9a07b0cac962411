#pragma once

#include <atomic>
#include <hvd/error.hpp>
#include <hvd/session.hpp>

#include "worker_runtime/core/membership.hpp"

namespace hvd {

namespace detail {

/// MPI and the launcher know a process as one rank.
class OnlySession : common::Pinned {
 public:
  OnlySession() {
    if (exists.exchange(true)) throw UsageError("this process has a hvd::Session already, and can have one at a time");
  }
  ~OnlySession() { exists = false; }

 private:
  static inline std::atomic<bool> exists = false;
};

}  // namespace detail

struct Session::State {
  detail::OnlySession only;
  int exceptions_at_start = std::uncaught_exceptions();
  detail::Membership membership;
  Communicator world{membership.world()};
  std::mutex mutex;
  std::vector<std::unique_ptr<Communicator>> sets;
};

}  // namespace hvd
