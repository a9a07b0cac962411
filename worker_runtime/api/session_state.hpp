#pragma once

#include <atomic>
#include <hvd/error.hpp>
#include <hvd/session.hpp>

#include "worker_runtime/session/membership.hpp"

namespace hvd::detail {

/// MPI and the launcher know a process as one rank.
class OnlySession : common::NonMovable {
 public:
  OnlySession() {
    const bool existed = exists.exchange(true);
    if (existed) {
      throw UsageError(
          "this process has a hvd::Session already, or is a forked child of one that has. A rank can have one at a "
          "time");
    }
  }
  ~OnlySession() { exists = false; }

 private:
  static inline std::atomic<bool> exists = false;
};

struct SessionState {
  /// Throws UsageError in a forked child.
  static SessionState& of(Session& session) {
    session.state_->process.require("session");
    return *session.state_;
  }
  /// Null in a forked child.
  static SessionState* find(Session& session) {
    return session.state_->process.is_this_one() ? session.state_.get() : nullptr;
  }

  /// Leaves the current generation, and waits for the next. If that fails, it can be called again.
  void rejoin(bool planned);

  OnlySession only;
  OwningProcess process;
  int exceptions_at_start = std::uncaught_exceptions();
  std::unique_ptr<Membership> membership = std::make_unique<Membership>();
  ProgressWriter& progress_writer = membership->progress_writer();  ///< Each membership hands it on to the next.
  Communicator world{membership->world()};
  std::mutex mutex;
  std::vector<std::unique_ptr<Communicator>> sets;

  // For elastic::run.
  std::vector<std::unique_ptr<Membership>> former;  ///< Those whose sets' communicators can still be called.
  bool is_in_run = false;
  std::shared_ptr<const int> state_in_run;  ///< The identity of the one State that it may be called with.
  int reset_generation = 0;                 ///< The last for which the reset callbacks have run.
};

}  // namespace hvd::detail
