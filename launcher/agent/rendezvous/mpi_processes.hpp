#pragma once

#include <map>

#include "launcher/agent/rendezvous/pmix_server.hpp"
#include "launcher/agent/workers/local_workers.hpp"

namespace hvdrun {

/// Knows which process of each rank on this host is its MPI process.
///
/// Whatever a rank starts inherits the variables that lead to PMIx and PMI, so any of those processes can claim the
/// rank: a wrapper's child must be able to. But a second one, while the first is in MPI, would wait for ever and spoil
/// the first one's barriers. It is killed, and the rank's stderr says why.
class MpiProcesses final : public PmixHost {
 public:
  MpiProcesses(const AgentContext& agent, LocalWorkers& workers) : agent_(agent), workers_(workers) {}

  void begin_generation() { by_rank_.clear(); }

  void post(std::function<void()> work) override { mailbox_.post(std::move(work)); }
  void send(const wire::ToDriver& message) override { agent_.send(message); }
  /// A process has connected as this rank, through the socket with this inode. Returns whether it is to be served.
  bool admit(int rank, std::optional<ino_t> socket) override;
  /// These follow the admitted process through MPI_Init, MPI_Finalize and MPI_Abort.
  void initializing(int rank) override;
  void finalized(int rank) override;
  void aborted(int rank, int code, std::string message) override;
  /// Adds MPI's own messages, which mpirun would print, to the rank's stderr.
  void log(int rank, std::string_view text) override;

 private:
  struct Admitted {
    wire::MpiCaller caller;
    bool has_finalized = false;
  };

  const AgentContext& agent_;
  LocalWorkers& workers_;
  Mailbox mailbox_{agent_.loop};
  std::map<int, Admitted> by_rank_;
};

}  // namespace hvdrun
