#pragma once

#include <hvd/session.hpp>

#include "worker_runtime/session/membership.hpp"

#include <atomic>
#include <exception>

namespace hvd::detail {

/// MPI and the launcher know a process as one rank, so it has one session with them at a time.
class LauncherSessionLock : common::NonMovable {
 public:
  LauncherSessionLock() {
    const bool was_taken = is_taken.exchange(true);
    if (was_taken) {
      throw UsageError(
          "this process has a hvd::Session already, or is a forked child of one that has. A rank can have one at a "
          "time");
    }
  }
  ~LauncherSessionLock() { is_taken = false; }

 private:
  static inline std::atomic<bool> is_taken = false;
};

struct SessionState {
  /// Without a store, it joins the launcher's job.
  explicit SessionState(const std::optional<StoreJob>& job)
      : launcher_lock(job ? nullptr : std::make_unique<LauncherSessionLock>()),
        membership(std::make_unique<Membership>(job)) {}

  /// Throws UsageError in a forked child.
  static SessionState& of(Session& session) {
    session.state_->process.require("session");
    return *session.state_;
  }
  /// Null in a forked child.
  static SessionState* find(Session& session) {
    return session.state_->process.is_current() ? session.state_.get() : nullptr;
  }

  /// Leaves the current generation, and waits for the next. If that fails, it can be called again.
  void rejoin(bool planned);
  /// Returns its communicator, which lasts as long as this.
  Communicator& keep(Group& group);

  std::unique_ptr<LauncherSessionLock> launcher_lock;
  OwningProcess process;
  int exceptions_at_start = std::uncaught_exceptions();
  std::unique_ptr<Membership> membership;
  ProgressWriter& progress_writer = membership->progress_writer();  ///< Each membership hands it on to the next.
  Communicator world{membership->world()};
  std::atomic<bool> has_ended = false;  ///< By shutdown() or abort().
  std::mutex mutex;                     ///< For the sets, and for replacing the membership.
  std::vector<std::unique_ptr<Communicator>> sets;
  std::vector<std::unique_ptr<Membership>> former;  ///< Those whose sets' communicators can still be called.

  /// What the session's elastic runs share.
  struct Runs {
    bool is_active = false;
    std::shared_ptr<const int> commits;  ///< The identity of the one Commits that they may use.
    int resumed_generation = 0;
  };
  std::shared_ptr<Runs> runs = std::make_shared<Runs>();
};

}  // namespace hvd::detail
