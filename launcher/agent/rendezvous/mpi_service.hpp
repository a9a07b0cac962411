#pragma once

#include <string>
#include <vector>

#include "launcher/agent/rendezvous/pmi_server.hpp"
#include "launcher/agent/rendezvous/pmix_service.hpp"

namespace hvdrun {

/// Starts MPI programs, as mpirun's daemons would: PMI-1 for MPICH, and PMIx for Open MPI if the plug-in loads.
class MpiService : NonMovable {
 public:
  /// Call before any thread runs, since it sets environment variables for PMIx. `environment` is the workers'.
  MpiService(const AgentContext& agent, LocalWorkers& workers, const Environment& environment);

  PmixService& pmix() { return pmix_; }

  void begin_generation(const SharedJobMap& map, const wire::Launch& launch);
  void add_pmi_variables(Environment& environment, int worker) const { pmi_.add_variables(environment, worker); }

  static bool owns_fence(const std::string& name);
  /// Throws ProtocolError.
  void handle(const wire::FenceDone& done);

  /// Killed ranks leave their shared memory and session directories behind.
  void remove_files() const;
  /// Only those outside the job's directories.
  void remove_mpich_files() const { pmi_.remove_shared_memory_files(); }

 private:
  const AgentContext& agent_;
  MpiProcesses processes_;
  PmiServer pmi_;
  PmixService pmix_;
};

}  // namespace hvdrun
