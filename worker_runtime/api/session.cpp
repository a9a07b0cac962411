#include <hvd/error.hpp>
#include <hvd/session.hpp>

#include "worker_runtime/core/membership.hpp"

namespace hvd {
namespace {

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

}  // namespace

struct Session::State {
  OnlySession only;
  int exceptions_at_start = std::uncaught_exceptions();
  detail::Membership membership;
  Communicator world{membership.world()};
  std::mutex mutex;
  std::vector<std::unique_ptr<Communicator>> sets;
};

Session::Session() : state_(std::make_unique<State>()) {}

Session::~Session() {
  if (std::uncaught_exceptions() <= state_->exceptions_at_start) state_->membership.leave();
}

Communicator& Session::world() { return state_->world; }

Communicator& Session::add_process_set(std::vector<int> ranks) {
  std::unique_ptr<Communicator> set(new Communicator(state_->membership.add_set(std::move(ranks))));
  const std::lock_guard lock(state_->mutex);
  return *state_->sets.emplace_back(std::move(set));
}

void Session::remove_process_set(Communicator& set) { state_->membership.remove_set(*set.group_); }

}  // namespace hvd
