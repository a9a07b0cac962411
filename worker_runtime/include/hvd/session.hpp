#pragma once

#include <hvd/communicator.hpp>
#include <hvd/export.hpp>
#include <hvd/store.hpp>
#include <memory>
#include <vector>

namespace hvd {

/// This process's membership of a job.
class HVD_API Session {
 public:
  /// How long a session without hvdrun or mpirun waits for the other ranks to start.
  static constexpr std::chrono::minutes kStartTimeout{30};

  /// Joins the job of the launcher that started this process: hvdrun, mpirun, torchrun or srun. Without one, it is a
  /// job of one rank. Waits for the other ranks.
  ///
  /// A process has one such session at a time. If a session started MPI, it ends it too, and there can be no later one.
  Session();
  /// Joins the `size` ranks that share this store, over Gloo. A process can have any number of these sessions. Those on
  /// one store must have one size, and be opened in the same order by all ranks.
  Session(int rank, int size, std::shared_ptr<Store> store,
          std::chrono::duration<double> start_timeout = kStartTimeout);
  /// Leaves as shutdown() does. While an exception unwinds, it leaves as abort() does.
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

  /// Leaves the job, and waits for the other ranks to leave too. Those that wait for this one get a PeerLostError, and
  /// this rank's pending and later operations a UsageError. Throws the error of a dropped handle, if one is left.
  void shutdown();
  /// Leaves the job without waiting, from any thread. This rank's pending and later operations fail with an Error that
  /// has the reason, and its peers' with a PeerLostError. Only a transfer that MPI has begun is not interrupted.
  void abort(const std::string& reason);

 private:
  friend struct detail::SessionState;
  std::unique_ptr<detail::SessionState> state_;
};

}  // namespace hvd
