#pragma once

#include <string>
#include <vector>

#include "launcher/agent/rendezvous/pmi_server.hpp"

namespace hvdrun {

/// Why this host cannot load the PMIx plug-in; empty if it can. Blocks on the file system.
std::string check_pmix_plugin(const Environment& environment);

/// Starts MPI programs, as mpirun's daemons would: PMI-1 for MPICH, and PMIx for Open MPI if the plug-in loads.
class MpiService : NonMovable {
 public:
  /// Call before any thread runs, since it sets environment variables for PMIx. `environment` is the workers'.
  MpiService(const AgentContext& agent, LocalWorkers& workers, const Environment& environment);

  /// Call once, if check_pmix_plugin(const Environment& environment) has passed. The caller starts the server.
  void create_pmix_server(const Environment& environment);
  /// The process's only one, or null. For any thread.
  static PmixServer* pmix_server();

  void begin_generation(int generation, const wire::Launch& launch, const std::vector<int>& ranks_per_node);
  void add_pmi_variables(Environment& environment, int worker) const { pmi_.add_variables(environment, worker); }

  static bool owns_fence(const std::string& name);
  /// These throw ProtocolError.
  void handle(const wire::FenceDone& done);
  static void handle(const wire::FetchRequest& request);
  static void handle(const wire::FetchReply& reply);

  /// Killed ranks leave their shared memory and session directories behind.
  void remove_files() const;
  /// Only those outside the job's directories.
  void remove_mpich_files() const { pmi_.remove_shared_memory_files(); }

 private:
  const AgentContext& agent_;
  MpiProcesses processes_;
  PmiServer pmi_;
};

}  // namespace hvdrun
