#pragma once

#include <hvd/communicator.hpp>
#include <hvd/export.hpp>
#include <memory>

namespace hvd {

/// This process's membership of a job. A program that no launcher started is a job of one.
/// A process has one session at a time, and under MPI only one in all.
class HVD_API Session {
 public:
  Session();
  /// Waits for the other ranks to leave too, unless an exception is unwinding.
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  Communicator& world();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hvd
