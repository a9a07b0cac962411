#pragma once

#include <hvd/communicator.hpp>
#include <hvd/export.hpp>
#include <memory>
#include <vector>

namespace hvd {

/// This process's membership of a job. A program that no launcher started is a job of one.
/// A process has one session at a time. If a session started MPI, it ends it too, and there can be no later one.
class HVD_API Session {
 public:
  /// Waits for the other ranks.
  Session();
  /// Ranks that wait for this one get a PeerLostError. Waits for them to leave too, unless an exception is unwinding.
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  Communicator& world();

  /// This rank's GPU, for cudaSetDevice: HVD_GPU, or else the local rank. It stays the same through elastic changes.
  /// Throws Error, naming the host, if there is no driver, no NCCL or no such GPU.
  int gpu();

  /// A communicator of these ranks of the job, numbered in ascending order. Every rank of the job makes the same call,
  /// member or not; it matches like an unnamed operation on world(). The reference lasts as long as the session.
  Communicator& add_process_set(std::vector<int> ranks);
  /// Called in the same way. The set's pending and later operations fail.
  void remove_process_set(Communicator& set);

 private:
  friend struct detail::SessionState;
  std::unique_ptr<detail::SessionState> state_;
};

}  // namespace hvd
