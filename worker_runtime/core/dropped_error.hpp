#pragma once

#include <exception>
#include <memory>

#include "common/handles.hpp"

namespace hvd::detail {

/// A communicator's first error whose handle was dropped, until a call throws it. If none does, and the process exits
/// with status 0, it prints the error and exits with 1 instead, also after this object has gone. Safe from any thread.
class DroppedError : common::Pinned {
 public:
  DroppedError();

  /// Returns false after forget().
  bool keep(std::exception_ptr error);
  /// Throws each kept error once.
  void throw_if_kept();
  /// For work that the program has gone back on: discards the error, and all later ones.
  void forget();

 private:
  struct State;
  static void fail_exit(int status, void* shared_state);

  std::shared_ptr<State> state_;
};

}  // namespace hvd::detail
