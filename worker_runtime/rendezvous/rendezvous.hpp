// How a rank finds the other ranks of its job.
//
//   hvdrun           the agent gives it its rank, and a store
//   torchrun, srun   environment variables give its rank, and the address of a TCPStore
//   the program      gives a rank, a size and a store
//   mpirun           MPI finds the ranks by itself; there is no store
#pragma once

#include <hvd/store.hpp>

#include "worker_runtime/rendezvous/agent_link.hpp"
#include "worker_runtime/rendezvous/backend_agreement.hpp"

namespace hvd::detail {

struct StoreJob {
  int rank = 0;
  int size = 0;
  std::shared_ptr<Store> store;
  std::chrono::milliseconds timeout{};
  std::string address{};  ///< This host's, on the way to the store.
};

class Rendezvous : common::NonMovable {
 public:
  /// Without a `job`, it joins the launcher's. `opening` is what it says to hvdrun's agent.
  Rendezvous(std::optional<StoreJob> job, common::Environment variables, const protocol::FromWorker& opening);

  /// Null under any other launcher.
  AgentLink* agent() const { return agent_.get(); }
  /// Null under mpirun, and alone.
  KeyValueStore* store() const { return agent_ ? agent_.get() : polled_store_.get(); }

  /// Waits for the other ranks, if there is a store, and returns the backend that all will use.
  BackendKind wait_for_peers(Interruption& interruption);
  /// After wait_for_peers(). The result has its hosts. `settings` needs only what the user can tune.
  BackendWorld connect(BackendSettings settings, Interruption& interruption);

 private:
  RankRecord own_record(BackendKind preferred) const;
  void set_network(BackendSettings& settings) const;
  void check_versions(Backend& world) const;

  common::Environment variables_;
  std::unique_ptr<AgentLink> agent_;
  std::unique_ptr<KeyValueStore> polled_store_;
  StoreJob job_{.size = 1};
  BackendAgreement agreement_;
};

}  // namespace hvd::detail
