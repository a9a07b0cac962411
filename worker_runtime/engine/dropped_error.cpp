#include "worker_runtime/engine/dropped_error.hpp"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "worker_runtime/backends/owning_process.hpp"

namespace hvd::detail {

struct DroppedError::State {
  std::exception_ptr take() {
    const std::lock_guard lock(mutex);
    std::exception_ptr taken = std::exchange(error, nullptr);
    publish();
    return taken;
  }

  /// Under the lock, after each change.
  void publish() {
    has_error = error != nullptr;
    const bool has_any = error || !unseen.empty();
    if (has_any != is_published && progress_writer) progress_writer->count_unreported_errors(has_any ? 1 : -1);
    is_published = has_any;
  }

  OwningProcess process;
  std::shared_ptr<ProgressWriter> progress_writer;
  std::atomic<bool> has_error = false;  ///< Spares each call the lock.
  std::mutex mutex;
  std::exception_ptr error;
  std::vector<std::exception_ptr> unseen;
  bool is_published = false;
  bool is_forgotten = false;
  std::atomic<bool> is_checked_at_exit = false;
};

DroppedError::DroppedError(std::shared_ptr<ProgressWriter> progress_writer) : state_(std::make_shared<State>()) {
  state_->progress_writer = std::move(progress_writer);
}

void DroppedError::add_unseen(std::exception_ptr error) {
  const std::lock_guard lock(state_->mutex);
  if (state_->is_forgotten) return;
  state_->unseen.push_back(std::move(error));
  state_->publish();
  check_at_exit();
}

void DroppedError::remove_unseen(const std::exception_ptr& error) {
  const std::lock_guard lock(state_->mutex);
  std::erase(state_->unseen, error);
  state_->publish();
}

bool DroppedError::keep(std::exception_ptr error) {
  const std::lock_guard lock(state_->mutex);
  if (state_->is_forgotten) return false;
  if (!state_->error) state_->error = std::move(error);
  state_->publish();
  check_at_exit();
  return true;
}

void DroppedError::check_at_exit() {
  if (state_->is_checked_at_exit) return;
  state_->is_checked_at_exit = true;
  ::on_exit(fail_exit, new std::shared_ptr(state_));
}

void DroppedError::throw_if_kept() {
  if (!state_->has_error) return;
  if (const std::exception_ptr error = state_->take()) std::rethrow_exception(error);
}

void DroppedError::forget() {
  const std::lock_guard lock(state_->mutex);
  state_->is_forgotten = true;
  state_->error = nullptr;
  state_->unseen.clear();
  state_->publish();
}

void DroppedError::fail_exit(int status, void* shared_state) {
  const std::unique_ptr<std::shared_ptr<State>> owner(static_cast<std::shared_ptr<State>*>(shared_state));
  State& state = **owner;
  const bool is_success = (status & 0xff) == 0;
  if (!is_success || !state.process.is_this_one()) return;
  // A static handle may yet be dropped.
  state.is_checked_at_exit = false;
  try {
    if (const std::exception_ptr error = state.take()) std::rethrow_exception(error);
    const std::lock_guard lock(state.mutex);
    if (!state.unseen.empty()) std::rethrow_exception(state.unseen.front());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hvd error: exiting with status 1, since nothing waited for a failed operation: %s\n",
                 error.what());
    // Within an exit handler, glibc goes on with the remaining ones, and takes the new status.
    std::exit(EXIT_FAILURE);
  }
}

}  // namespace hvd::detail
