#include "worker_runtime/rendezvous/rendezvous.hpp"

#include <fmt/core.h>

#include <hvd/error.hpp>
#include <hvd/session.hpp>

#include "common/text.hpp"
#include "common/version.hpp"
#include "worker_runtime/rendezvous/launcher_variables.hpp"
#include "worker_runtime/rendezvous/polled_store.hpp"
#include "worker_runtime/rendezvous/sockets.hpp"
#include "worker_runtime/rendezvous/tcp_store_client.hpp"

namespace hvd::detail {
namespace {

std::optional<StoreJob> connect_to_launcher_store(const common::Environment& variables) {
  std::optional<TcpStoreJob> job = find_torchrun_job(variables);
  if (!job && !is_launcher_backend_set_up(variables)) job = find_srun_or_env_job(variables);
  // Many sites have srun serve PMIx by default, also to programs that do not want it, or cannot use it.
  const bool is_under_srun = variables.contains("SLURM_STEP_NUM_TASKS") && !variables.contains("OMPI_COMM_WORLD_SIZE");
  if (!job && is_under_srun &&
      (requested_backend(variables) == kPortableBackend || !why_unavailable(kLauncherBackend, variables).empty())) {
    job = find_srun_or_env_job(variables);
  }
  if (!job) return std::nullopt;
  const auto client = std::make_shared<TcpStoreClient>(*job, Session::kStartTimeout);
  return StoreJob{job->rank, job->size, client, Session::kStartTimeout, client->address()};
}

}  // namespace

Rendezvous::Rendezvous(std::optional<StoreJob> job, common::Environment variables, const protocol::FromWorker& opening)
    : variables_(std::move(variables)) {
  if (!job && started_by_agent(variables_)) {
    // A process that can no longer use its backend must not hold up the others first.
    why_unavailable(requested_backend(variables_).value_or(kLauncherBackend), variables_);
    agent_ = std::make_unique<AgentLink>(variables_.at(protocol::kAgentSocketVariable), opening,
                                         !common::lookup(variables_, "HOROVOD_TIMELINE").value_or("").empty());
    const protocol::Welcome& welcome = agent_->welcome();
    for (int host = 0; host < std::ssize(welcome.ranks_per_host); ++host)
      agreement_.hosts.insert(agreement_.hosts.end(), welcome.ranks_per_host[host], host);
    job_ = {.rank = welcome.rank, .size = static_cast<int>(agreement_.hosts.size()), .timeout = kNoTimeout};
    return;
  }
  if (!job) job = connect_to_launcher_store(variables_);
  if (!job) return;
  job_ = std::move(*job);
  polled_store_ = std::make_unique<PolledStore>(job_.store, job_.rank, job_.size);
}

RankRecord Rendezvous::own_record(BackendKind preferred) const {
  return {std::string(common::version()), own_host(variables_), job_.address, why_unavailable(preferred, variables_)};
}

BackendKind Rendezvous::wait_for_peers(Interruption& interruption) {
  if (agent_) {
    const std::optional<BackendKind> requested = requested_backend(variables_);
    const AgreementRules rules{.preferred = requested.value_or(kLauncherBackend), .is_required = requested.has_value()};
    agreement_.backend =
        agree_on_backend(*agent_, job_.rank, job_.size, own_record(rules.preferred), rules, interruption).backend;
  } else if (polled_store_) {
    const AgreementRules rules{.preferred = kPortableBackend, .needs_hosts = true, .timeout = job_.timeout};
    agreement_ =
        agree_on_backend(*polled_store_, job_.rank, job_.size, own_record(rules.preferred), rules, interruption);
  } else if (is_launcher_backend_set_up(variables_)) {
    agreement_.backend = kLauncherBackend;
    const RankRecord own = own_record(agreement_.backend);
    if (!own.unavailable.empty()) {
      throw Error(fmt::format("this launcher needs {}, but libhvd cannot use it on {}: {}", name_of(agreement_.backend),
                              own.host, own.unavailable));
    }
  }
  return agreement_.backend;
}

BackendWorld Rendezvous::connect(BackendSettings settings, Interruption& interruption) {
  settings.rank = job_.rank;
  settings.size = job_.size;
  settings.store = store();
  if (job_.size > 1) set_network(settings);
  BackendWorld world = open_backend(agreement_.backend, settings, interruption);
  if (world.hosts.empty()) world.hosts = agreement_.hosts;
  if (store() == nullptr) check_versions(*world.backend);
  return world;
}

void Rendezvous::set_network(BackendSettings& settings) const {
  // An interface can have several addresses, so its name is used only if the user chose another than the agent did.
  const std::string agents_interface = agent_ ? agent_->welcome().interface : "";
  for (const char* name : {"GLOO_SOCKET_IFNAME", "HOROVOD_GLOO_IFACE"}) {
    const auto interface = common::lookup(variables_, name);
    if (interface && *interface != agents_interface) settings.interface = common::split(*interface, ',').front();
  }
  if (!settings.interface.empty()) return;
  if (agent_) {
    settings.address = agent_->welcome().address;
  } else if (agreement_.host_addresses.size() == 1) {
    settings.address = "127.0.0.1";
  } else if (!job_.address.empty() && !is_loopback(job_.address)) {
    settings.address = job_.address;
  } else {
    try {
      settings.address = address_toward(agreement_.host_addresses[agreement_.hosts[job_.rank] == 0 ? 1 : 0]);
    } catch (const Error& error) {
      throw Error(
          fmt::format("{}. Set GLOO_SOCKET_IFNAME to the interface that reaches the other hosts", error.what()));
    }
  }
}

void Rendezvous::check_versions(Backend& world) const {
  // The same in every version.
  constexpr std::size_t kRecordBytes = 128;
  std::string texts(world.size() * kRecordBytes, '\0');
  to_text(own_record(BackendKind::solo)).copy(&texts[world.rank() * kRecordBytes], kRecordBytes);
  world.allgather(std::as_writable_bytes(std::span(texts)), std::vector(world.size(), kRecordBytes));
  std::vector<RankRecord> records(world.size());
  for (std::size_t rank = 0; rank < records.size(); ++rank)
    records[rank] = parse_record(std::string_view(texts).substr(rank * kRecordBytes, kRecordBytes));
  if (const std::string mismatch = version_mismatch(records); !mismatch.empty()) throw UsageError(mismatch);
}

}  // namespace hvd::detail
