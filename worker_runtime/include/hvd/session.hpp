#pragma once

#include <hvd/communicator.hpp>
#include <hvd/export.hpp>
#include <hvd/store.hpp>
#include <memory>
#include <vector>

namespace hvd {

/// What carries a session's messages between hosts.
struct BackendInfo {
  std::string name;             ///< "MPI", "Gloo", or "local" for a job of one.
  bool is_thread_safe = false;  ///< The program's own threads can call that library too.
};

/// Of the NCCL whose headers libhvd was built with, as NCCL_VERSION_CODE. 0 if it was built without GPU support.
HVD_API int nccl_version();

/// This process's membership of a job.
class HVD_API Session {
 public:
  /// How long a session without hvdrun or mpirun waits for the other ranks to start.
  static constexpr std::chrono::minutes kStartTimeout{30};

  /// Joins the job of the launcher that started this process: hvdrun, mpirun, torchrun or srun. Without one, it is a
  /// job of one rank. Waits for the other ranks.
  ///
  /// A process has one such session at a time. If a session started MPI, it ends it too, and there can be no later one,
  /// but see allow_later_session().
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

  /// As add_process_set(), but only the members call it. Sets with members in common must be opened in one order.
  Communicator& open_process_set(std::vector<int> ranks);
  /// For one of those. It waits for no member; their operations that this rank has not submitted fail.
  void close_process_set(Communicator& set);

  BackendInfo backend() const;

  /// From now on, this rank's part of the timeline goes to that file, on hvdrun's machine. An empty path stops it.
  /// It returns once the earlier part has been written. Throws UsageError unless the session began under hvdrun, with
  /// HOROVOD_TIMELINE set to a path or to DYNAMIC, as by --timeline-filename.
  void switch_timeline(const std::string& path, bool mark_cycles = false);

  /// MPI, if this session has started it, then ends only with the process, so that there can be a later session.
  void allow_later_session();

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
