#pragma once

#include <map>
#include <optional>

#include "launcher/agent/workers/local_workers.hpp"

namespace hvdrun {

/// Knows which process of each rank on this host is its MPI process.
///
/// Whatever a rank starts inherits the variables that lead to PMIx and PMI, so any of those processes can claim the
/// rank: a wrapper's child must be able to. But a second one, while the first is in MPI, would wait for ever and spoil
/// the first one's barriers. It is killed, and the rank's stderr says why.
class MpiProcesses : NonMovable {
 public:
  MpiProcesses(LocalWorkers& local_workers, SendToDriver send)
      : local_workers_(local_workers), send_(std::move(send)) {}

  void begin_generation() { by_rank_.clear(); }

  /// A process has connected as this rank, through the socket with this inode. Returns whether it is to be served.
  bool admit(int rank, std::optional<ino_t> socket);

  /// These follow the admitted process through MPI_Init, MPI_Finalize and MPI_Abort.
  void initializing(int rank);
  void finalized(int rank);
  void aborted(int rank, int code, std::string message);
  /// MPI's own messages, which mpirun would print.
  void log(int rank, std::string_view text) { local_workers_.add_errors(rank, text); }

 private:
  struct Admitted {
    wire::MpiCaller caller;
    bool has_finalized = false;
  };

  LocalWorkers& local_workers_;
  SendToDriver send_;
  std::map<int, Admitted> by_rank_;
};

}  // namespace hvdrun
