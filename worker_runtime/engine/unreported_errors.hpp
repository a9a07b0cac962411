#pragma once

#include "common/handles.hpp"
#include "worker_runtime/engine/operation.hpp"
#include "worker_runtime/session/log.hpp"

#include <atomic>
#include <exception>
#include <memory>

namespace hvd::detail {

/// A communicator's errors that the program has not been given: the first whose handle was dropped, until a call throws
/// it, and those whose handles still live. If one is left when the process exits with status 0, it prints the error and
/// exits with 1 instead, also after this object has gone. For _exit(), the agent reads the same from the progress page.
/// Safe from any thread.
class UnreportedErrors : common::NonMovable {
 public:
  UnreportedErrors(std::shared_ptr<ProgressWriter> progress_writer, Log log);

  void on_submitted(Operation& operation) const { operation.errors_thrown_before = errors_thrown_; }
  /// Its error, if it has one, is set.
  void on_finished(Operation& operation);
  /// Whether or not it is done.
  void on_detached(Operation& operation);

  // These three are for an operation that is done.
  /// The program gets the error in a callback.
  void mark_seen(Operation& operation);
  void throw_error_of(Operation& operation);
  /// Its handle is dropped.
  void keep_error_of(const Operation& operation);

  void keep(const std::exception_ptr& error);
  /// Throws each kept error once.
  void throw_if_kept();
  /// For work that the program has given up: discards the errors, and all later ones.
  void forget();

 private:
  struct State;

  void add_unseen(std::exception_ptr error);
  void remove_unseen(const std::exception_ptr& error);
  void drop_detached(const Operation& operation);
  void check_at_exit();
  static void fail_exit(int status, void* shared_state);

  std::shared_ptr<State> state_;
  Log log_;
  std::atomic<std::uint64_t> errors_thrown_ = 0;
  std::atomic<bool> close_was_reported_ = false;
};

}  // namespace hvd::detail
