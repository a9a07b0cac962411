#include "worker_runtime/engine/unreported_errors.hpp"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "worker_runtime/backends/owning_process.hpp"

namespace hvd::detail {

namespace {

std::string message_of(const std::exception_ptr& error) try {
  std::rethrow_exception(error);
} catch (const std::exception& thrown) {
  return thrown.what();
} catch (...) {
  return "an exception that is no std::exception";
}

}  // namespace

struct UnreportedErrors::State {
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

UnreportedErrors::UnreportedErrors(std::shared_ptr<ProgressWriter> progress_writer, Log log)
    : state_(std::make_shared<State>()), log_(log) {
  state_->progress_writer = std::move(progress_writer);
}

void UnreportedErrors::on_finished(Operation& operation) {
  if (!operation.error) return;
  if (operation.detached) return drop_detached(operation);
  if (!operation.callbacks.empty()) return mark_seen(operation);
  if (!operation.failed_by_close) add_unseen(operation.error);
}

void UnreportedErrors::on_detached(Operation& operation) {
  operation.is_given_up = errors_thrown_ != operation.errors_thrown_before;
  if (operation.done) drop_detached(operation);
}

/// An exception of the program's own says nothing about this operation, so its error must still come out. That a peer
/// has left is no such error: it would make the exit status depend on which rank ends first.
void UnreportedErrors::drop_detached(const Operation& operation) {
  if (!operation.error || operation.failed_by_close) return;
  if (operation.is_given_up || operation.peer_has_left) return remove_unseen(operation.error);
  keep_error_of(operation);
}

void UnreportedErrors::mark_seen(Operation& operation) {
  if (!operation.error) return;
  operation.error_seen = true;
  ++errors_thrown_;
  if (operation.failed_by_close) close_was_reported_ = true;
  remove_unseen(operation.error);
}

void UnreportedErrors::throw_error_of(Operation& operation) {
  mark_seen(operation);
  if (operation.error) std::rethrow_exception(operation.error);
}

void UnreportedErrors::keep_error_of(const Operation& operation) {
  // A close fails all pending operations at once, and one error is enough to tell the program so.
  if (!operation.error || operation.error_seen || (operation.failed_by_close && close_was_reported_)) return;
  remove_unseen(operation.error);
  keep(operation.error);
}

void UnreportedErrors::add_unseen(std::exception_ptr error) {
  const std::lock_guard lock(state_->mutex);
  if (state_->is_forgotten) return;
  state_->unseen.push_back(std::move(error));
  state_->publish();
  check_at_exit();
}

void UnreportedErrors::remove_unseen(const std::exception_ptr& error) {
  const std::lock_guard lock(state_->mutex);
  std::erase(state_->unseen, error);
  state_->publish();
}

void UnreportedErrors::keep(const std::exception_ptr& error) {
  const std::lock_guard lock(state_->mutex);
  if (state_->is_forgotten) return;
  if (!state_->error) state_->error = error;
  state_->publish();
  check_at_exit();
  log_.write(LogLevel::error, "an operation failed, and its handle was dropped: " + message_of(error));
}

void UnreportedErrors::check_at_exit() {
  if (state_->is_checked_at_exit) return;
  state_->is_checked_at_exit = true;
  ::on_exit(fail_exit, new std::shared_ptr(state_));
}

void UnreportedErrors::throw_if_kept() {
  if (!state_->has_error) return;
  if (const std::exception_ptr error = state_->take()) std::rethrow_exception(error);
}

void UnreportedErrors::forget() {
  const std::lock_guard lock(state_->mutex);
  state_->is_forgotten = true;
  state_->error = nullptr;
  state_->unseen.clear();
  state_->publish();
}

void UnreportedErrors::fail_exit(int status, void* shared_state) {
  const std::unique_ptr<std::shared_ptr<State>> owner(static_cast<std::shared_ptr<State>*>(shared_state));
  State& state = **owner;
  const bool is_success = (status & 0xff) == 0;
  if (!is_success || !state.process.is_current()) return;
  // A static handle may yet be dropped.
  state.is_checked_at_exit = false;
  std::exception_ptr error = state.take();
  {
    const std::lock_guard lock(state.mutex);
    if (!error && !state.unseen.empty()) error = state.unseen.front();
  }
  if (!error) return;
  std::fprintf(stderr, "hvd error: exiting with status 1, since nothing waited for a failed operation: %s\n",
               message_of(error).c_str());
  // Within an exit handler, glibc goes on with the remaining ones, and takes the new status.
  std::exit(EXIT_FAILURE);
}

}  // namespace hvd::detail
