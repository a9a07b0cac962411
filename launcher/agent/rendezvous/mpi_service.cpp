#include "launcher/agent/rendezvous/mpi_service.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <stdexcept>

#include "common/version.hpp"
#include "launcher/os/plugins.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

std::atomic<PmixServer*> global_pmix_server = nullptr;

/// Throws std::runtime_error.
const PmixPlugin& load_pmix_plugin(const Environment& environment) {
  void* library = load_plugin(kPmixPlugin, environment);
  const auto entry = reinterpret_cast<const PmixPlugin* (*)()>(::dlsym(library, "hvd_pmix_plugin"));
  const PmixPlugin* plugin = entry != nullptr ? entry() : nullptr;
  if (plugin == nullptr || plugin->interface_version != PmixPlugin::kInterfaceVersion || plugin->release != version()) {
    throw std::runtime_error(fmt::format("{} is not of the agent's version, {}", kPmixPlugin.file, version()));
  }
  return *plugin;
}

PmixServer& required_pmix_server() {
  if (global_pmix_server == nullptr)
    throw protocol::ProtocolError("a message for PMIx, which this host does not serve");
  return *global_pmix_server;
}

}  // namespace

std::string check_pmix_plugin(const Environment& environment) try {
  load_pmix_plugin(environment);
  return "";
} catch (const std::runtime_error& error) {
  return error.what();
}

MpiService::MpiService(const AgentContext& agent, LocalWorkers& workers, const Environment& environment)
    : agent_(agent), processes_(agent, workers), pmi_(agent, workers, processes_) {
  for (const auto& [name, value] : read_environment()) {
    if (name.starts_with("PMIX_") && !environment.contains(name)) ::unsetenv(name.c_str());
  }
  for (const auto& [name, value] : environment) {
    if (name.starts_with("PMIX_MCA_")) ::setenv(name.c_str(), value.c_str(), 1);
  }
  // The shared-memory stores are slower to set up, and tie the clients to this library's version.
  ::setenv("PMIX_MCA_gds", "hash", 0);
}

void MpiService::create_pmix_server(const Environment& environment) {
  global_pmix_server = &load_pmix_plugin(environment)
                            .create_server(processes_, agent_.job.job_id, agent_.host, agent_.directories.temporary());
}

PmixServer* MpiService::pmix_server() { return global_pmix_server; }

void MpiService::begin_generation(int generation, const wire::Launch& launch, const std::vector<int>& ranks_per_node) {
  processes_.begin_generation();
  pmi_.begin_generation(generation, launch.node, ranks_per_node, launch.workers);
  if (PmixServer* pmix = pmix_server()) {
    pmix->begin_generation(generation, launch.node, std::reduce(ranks_per_node.begin(), ranks_per_node.end()));
  }
}

bool MpiService::owns_fence(const std::string& name) {
  return name.empty() || name == PmiServer::kFence || name.starts_with(PmixServer::kGroupFences);
}

void MpiService::handle(const wire::FenceDone& done) {
  if (done.name == PmiServer::kFence) return pmi_.handle(done);
  const bool was_entered = required_pmix_server().finish_fence(done.name, done.ranks, wire::joined(done.data));
  if (!was_entered) throw protocol::ProtocolError("the end of a fence that was not entered");
}

void MpiService::handle(const wire::FetchRequest& request) { required_pmix_server().serve_fetch(request); }

void MpiService::handle(const wire::FetchReply& reply) {
  const bool was_asked = required_pmix_server().finish_fetch(reply);
  if (!was_asked) throw protocol::ProtocolError("a reply to a fetch that was not asked for");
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
