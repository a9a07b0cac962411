#pragma once

#include <exception>
#include <memory>

#include "common/handles.hpp"
#include "worker_runtime/progress/progress_writer.hpp"

namespace hvd::detail {

/// A communicator's errors that the program has not been thrown: the first whose handle was dropped, until a call
/// throws it, and those whose handles still live. If one is left when the process exits with status 0, it prints the
/// error and exits with 1 instead, also after this object has gone. For _exit(), the agent reads the same from the
/// progress page. Safe from any thread.
class DroppedError : common::NonMovable {
 public:
  explicit DroppedError(std::shared_ptr<ProgressWriter> progress_writer);

  /// The error of an operation whose handle lives, from when it fails until the handle throws it or is dropped.
  void add_unseen(std::exception_ptr error);
  void remove_unseen(const std::exception_ptr& error);
  /// Returns false after forget().
  bool keep(std::exception_ptr error);
  /// Throws each kept error once.
  void throw_if_kept();
  /// For work that the program has gone back on: discards the error, and all later ones.
  void forget();

 private:
  struct State;
  void check_at_exit();
  static void fail_exit(int status, void* shared_state);

  std::shared_ptr<State> state_;
};

}  // namespace hvd::detail
