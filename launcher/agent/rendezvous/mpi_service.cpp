#include "launcher/agent/rendezvous/mpi_service.hpp"

#include <filesystem>

namespace hvdrun {

MpiService::MpiService(const AgentContext& agent, LocalWorkers& workers, const Environment& environment)
    : agent_(agent),
      processes_(agent, workers),
      pmi_(agent, workers, processes_),
      pmix_(agent, processes_, environment) {}

void MpiService::begin_generation(const SharedJobMap& map, const wire::Launch& launch) {
  processes_.begin_generation();
  pmi_.begin_generation(map->generation, launch.node, map->ranks_per_node(), launch.workers);
  pmix_.begin_generation(map, launch.node);
}

bool MpiService::owns_fence(const std::string& name) {
  return name.empty() || name == PmiServer::kFence || name.starts_with(PmixServer::kGroupFences);
}

void MpiService::handle(const wire::FenceDone& done) {
  if (done.name == PmiServer::kFence) return pmi_.handle(done);
  PmixService::handle(done);
}

void MpiService::remove_files() const {
  namespace fs = std::filesystem;
  remove_mpich_files();
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(agent_.directories.temporary(), ignored)) {
    if (entry.path().filename().string().starts_with("ompi.")) fs::remove_all(entry, ignored);
  }
}

}  // namespace hvdrun
