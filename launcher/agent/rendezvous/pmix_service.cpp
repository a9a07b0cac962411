#include "launcher/agent/rendezvous/pmix_service.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <system_error>

#include "common/version.hpp"
#include "launcher/os/plugins.hpp"
#include "launcher/os/resource_limits.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

std::atomic<PmixServer*> global_pmix_server = nullptr;

/// Short of descriptors, PMIx's start crashes or exits.
void require_descriptors() {
  constexpr int kForStart = 12;
  if (is_out_of_descriptors(kForStart)) throw std::system_error(EMFILE, std::generic_category());
}

PmixServer& required_pmix_server() {
  if (global_pmix_server == nullptr)
    throw protocol::ProtocolError("a message for PMIx, which this host does not serve");
  return *global_pmix_server;
}

}  // namespace

const PmixPlugin& load_pmix_plugin(const Environment& environment) {
  void* library = load_plugin(kPmixPlugin, environment);
  const auto entry = reinterpret_cast<const PmixPlugin* (*)()>(::dlsym(library, "hvd_pmix_plugin"));
  const PmixPlugin* plugin = entry != nullptr ? entry() : nullptr;
  if (plugin == nullptr || plugin->interface_version != PmixPlugin::kInterfaceVersion || plugin->release != version()) {
    throw std::runtime_error(fmt::format("{} is not of the agent's version, {}", kPmixPlugin.file, version()));
  }
  return *plugin;
}

PmixService::PmixService(const AgentContext& agent, PmixHost& host, const Environment& environment)
    : agent_(agent), host_(host) {
  for (const auto& [name, value] : read_environment()) {
    if (name.starts_with("PMIX_") && !environment.contains(name)) ::unsetenv(name.c_str());
  }
  for (const auto& [name, value] : environment) {
    if (name.starts_with("PMIX_MCA_")) ::setenv(name.c_str(), value.c_str(), 1);
  }
  // The shared-memory stores are slower to set up, and tie the clients to this library's version.
  ::setenv("PMIX_MCA_gds", "hash", 1);
  // What the ranks are told. A debug build has another default.
  ::setenv("PMIX_MCA_bfrops_base_default_type", "1", 1);
}

std::string PmixService::open(const PmixPlugin& plugin) {
  require_descriptors();
  try {
    global_pmix_server = &plugin.create_server(host_, {agent_.job.job_id, agent_.host, agent_.directories.temporary(),
                                                       listener_.socket.get(), listener_.port});
    // The first host finds out for all whether PMIx can start in such a system, as in gVisor it cannot.
    if (agent_.host.host == 0 || agent_.job.controller == wire::Controller::mpi) server()->start();
    return "";
  } catch (const std::runtime_error& error) {
    global_pmix_server = nullptr;
    return error.what();
  }
}

PmixServer* PmixService::server() { return global_pmix_server; }

void PmixService::begin_generation(const SharedJobMap& map, int node) {
  map_ = map;
  node_ = node;
  is_registered_ = false;
  after_registration_.clear();
  const std::vector<int> counts = map->ranks_per_node();
  if (server() != nullptr) server()->begin_generation(map->generation, node, std::reduce(counts.begin(), counts.end()));
}

void PmixService::prepare_generation(Callback start_workers) {
  if (is_needed_) return once_registered(std::move(start_workers));
  first_client_.when_readable([this] { once_registered([] {}); });
  start_workers();
}

/// A failure ends the agent. If a rank were only refused, Open MPI 5 would run it as a job of one.
void PmixService::once_registered(Callback work) {
  if (is_registered_) return work();
  if (!is_needed_) require_descriptors();
  is_needed_ = true;
  after_registration_.push_back(std::move(work));
  if (after_registration_.size() > 1) return;
  agent_.offload([this, &pmix = required_pmix_server(), map = map_, node = node_]() -> Callback {
    pmix.register_job(*map, node);
    return [this, generation = map->generation] {
      if (generation != map_->generation) return;
      is_registered_ = true;
      for (const Callback& waiting : std::exchange(after_registration_, {})) waiting();
    };
  });
}

void PmixService::handle(const wire::FenceDone& done) {
  const bool was_entered = required_pmix_server().finish_fence(done.name, done.ranks, wire::joined(done.data));
  if (!was_entered) throw protocol::ProtocolError("the end of a fence that was not entered");
}

void PmixService::handle(const wire::FetchRequest& request) {
  once_registered([request] { required_pmix_server().serve_fetch(request); });
}

void PmixService::handle(const wire::FetchReply& reply) {
  const bool was_asked = required_pmix_server().finish_fetch(reply);
  if (!was_asked) throw protocol::ProtocolError("a reply to a fetch that was not asked for");
}

}  // namespace hvdrun
