#include "worker_runtime/backends/owning_process.hpp"

#include <fmt/core.h>
#include <pthread.h>

#include <hvd/error.hpp>
#include <mutex>
#include <vector>

namespace hvd::detail {
namespace {

struct ForkState {
  unsigned forks = 0;  ///< Between the first process and this one.
  std::mutex mutex;    ///< For the descriptors. It is held across a fork.
  std::vector<const int*> descriptors;
};

ForkState& fork_state();

void before_fork() { fork_state().mutex.lock(); }
void after_fork_in_parent() { fork_state().mutex.unlock(); }

void after_fork_in_child() {
  ForkState& state = fork_state();
  ++state.forks;
  for (const int* descriptor : state.descriptors) ::close(*descriptor);
  state.descriptors.clear();
  state.mutex.unlock();
}

ForkState* begin_watching_forks() {
  ::pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  return new ForkState;
}

/// Never destroyed, since a static Session may be destroyed later.
ForkState& fork_state() {
  static ForkState* const state = begin_watching_forks();
  return *state;
}

}  // namespace

OwningProcess::OwningProcess() : forks_(fork_state().forks) {}

bool OwningProcess::is_current() const { return forks_ == fork_state().forks; }

void OwningProcess::require(std::string_view what) const {
  if (is_current()) return;
  throw UsageError(
      fmt::format("a forked child cannot use its parent's {}; make this call in the rank's own process", what));
}

ClosedInChildren::ClosedInChildren(const int& descriptor) : descriptor_(&descriptor) {
  const std::lock_guard lock(fork_state().mutex);
  fork_state().descriptors.push_back(descriptor_);
}

ClosedInChildren::~ClosedInChildren() {
  const std::lock_guard lock(fork_state().mutex);
  std::erase(fork_state().descriptors, descriptor_);
}

}  // namespace hvd::detail
