#include "launcher/agent/workers/worker_environment.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "common/devices.hpp"
#include "common/files.hpp"
#include "common/ip_address.hpp"
#include "common/nccl_settings.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

/// A variable from a launcher that started hvdrun itself. With it, a worker would join that launcher's job.
bool is_from_outer_launcher(const std::string& name) {
  if (name.starts_with("PMIX_")) {
    return !name.starts_with("PMIX_MCA_") && !name.starts_with("PMIX_INSTALL_PREFIX") && name != "PMIX_PREFIX";
  }
  constexpr std::array kPrefixes = {"PMI_",
                                    "OMPI_COMM_WORLD_",
                                    "OMPI_MCA_ess",
                                    "OMPI_MCA_orte_hnp_uri",
                                    "OMPI_MCA_orte_local_daemon_uri",
                                    "HOROVOD_GLOO_RENDEZVOUS_",
                                    "SLURM_STEP",
                                    "SLURM_SRUN_",
                                    "SLURM_PMI",
                                    "SLURM_GTIDS",
                                    "SLURM_TASK_PID",
                                    "SLURM_CPU_BIND",
                                    "SLURM_LAUNCH_NODE_"};
  return name == "HOROVOD_ELASTIC" ||
         std::ranges::any_of(kPrefixes, [&](const char* beginning) { return name.starts_with(beginning); });
}

/// Adapters and interfaces have different names from host to host, so the host's own value of these variables wins.
bool describes_network_card(const std::string& name) {
  constexpr std::array kGlobs = {"*_SOCKET_IFNAME",      "NCCL_IB_HCA",          "NCCL_IB_GID_INDEX",
                                 "NCCL_TOPO_FILE",       "HOROVOD_GLOO_IFACE",   "UCX_NET_DEVICES",
                                 "FI_*_IFACE",           "OMPI_MCA_*_if_*clude", "NVSHMEM_HCA_LIST",
                                 "MPIR_CVAR_*_HOSTNAME", "MPIR_CVAR_*_IFACE"};
  return std::ranges::any_of(kGlobs, [&](const char* glob) { return ::fnmatch(glob, name.c_str(), 0) == 0; });
}

/// A relative path counts: it means one in the workers' directory.
bool is_writable_directory(const std::string& path) {
  return !path.starts_with('/') || ::access((path + "/.").c_str(), W_OK) == 0;
}

/// Open MPI takes IPv4 subnets, which tell the addresses of one interface apart, but no others.
std::string open_mpi_interface(const InterfaceAddress& network) {
  const auto subnet = Subnet::parse(fmt::format("{}/{}", network.address, network.prefix_length));
  return subnet && !network.is_ipv6() && network.prefix_length < 32 ? subnet->network() : network.interface;
}

void add_open_mpi_interface(Environment& environment, const InterfaceAddress& network, const HostTraits& traits) {
  const auto user_set = [&](const std::string& name) {
    return environment.contains("OMPI_MCA_" + name) || traits.mca_parameters.contains(name);
  };
  if (network.interface.empty() || user_set("btl_tcp_if_include") || user_set("btl_tcp_if_exclude")) return;
  environment["OMPI_MCA_btl_tcp_if_include"] = open_mpi_interface(network);
  if (network.is_ipv6()) environment.try_emplace("OMPI_MCA_btl_tcp_disable_family", "4");
}

void add_nccl_interface(Environment& environment, const wire::JobSetup& job, const InterfaceAddress& network,
                        const HostTraits& traits) {
  // NCCL reads it once in a process, so a survivor could never reach a new host. Its own choice avoids loopback.
  if (network.is_loopback() && job.may_gain_hosts()) return;
  // A variable would beat NCCL's files.
  const auto set_default = [&](const char* name, const std::string& value) {
    if (!traits.nccl_settings.contains(name)) environment.try_emplace(name, value);
  };
  // Without the "=", it is a prefix.
  set_default("NCCL_SOCKET_IFNAME", "=" + network.interface);
  if (network.is_ipv6()) set_default("NCCL_SOCKET_FAMILY", "AF_INET6");
}

}  // namespace

Environment base_environment(Environment own, const std::string& own_user, const wire::JobSetup& job,
                             const wire::HostSetup& host) {
  for (const std::string& name : job.excluded) {
    if (host.local) own.erase(name);
  }
  Environment forwarded = job.forwarded;
  if (own_user != job.driver_user) {
    for (const char* name : {"HOME", "USER", "LOGNAME", "SHELL", "MAIL"}) forwarded.erase(name);
  }
  std::erase_if(forwarded, [&](const auto& variable) {
    return describes_network_card(variable.first) && own.contains(variable.first);
  });
  for (const char* name : {"TMPDIR", "TMP", "TEMP"}) {
    if (host.local || !forwarded.contains(name) || is_writable_directory(forwarded.at(name))) continue;
    // Under srun, the agent has inherited it too.
    if (lookup(own, name) == forwarded.at(name)) own.erase(name);
    forwarded.erase(name);
  }
  overlay(own, forwarded);
  std::erase_if(own, [](const auto& variable) { return is_from_outer_launcher(variable.first); });
  overlay(own, job.assigned);
  return own;
}

void read_host_traits(const Environment& environment, HostTraits& traits) {
  traits.has_rdma = hvd::common::has_rdma();
  traits.nccl_settings = hvd::common::with_nccl_files(environment);
  for (const std::string& path : {lookup(environment, "HOME").value_or("") + "/.openmpi/mca-params.conf",
                                  std::string("/etc/openmpi/openmpi-mca-params.conf")}) {
    const std::string text = try_read_file(path).value_or("");
    for (const std::string_view line : split(text, '\n')) {
      const std::size_t equals = line.find('=');
      if (equals == std::string_view::npos) continue;
      const std::string_view value = line.substr(equals + 1);
      traits.mca_parameters.emplace(trim(line.substr(0, equals)), trim(value.substr(0, value.find('#'))));
    }
  }
}

const char* hwloc_components(const std::string& root) {
  // The GL plug-in connects to X displays. Reading the PCI devices can take half of an agent's start, and only serves
  // to find the nearest RDMA adapter or GPU.
  return hvd::common::has_rdma(root) || hvd::common::may_have_gpu(root) ? "-gl" : "-gl,-pci,-linux:pci,-linux:io";
}

void add_host_defaults(Environment& environment, const wire::JobSetup& job, const wire::Launch& launch,
                       const HostTraits& traits) {
  environment.try_emplace("PYTHONUNBUFFERED", "1");
  environment.try_emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  // Otherwise each rank would start a thread for every core. A bound one sees only its own.
  if (launch.workers.size() > 1 && job.binding != wire::Binding::core) {
    environment.try_emplace("OMP_NUM_THREADS",
                            std::to_string(std::max<std::size_t>(traits.usable_cores / launch.workers.size(), 1)));
  }
  const std::string& interface = launch.network.interface;
  if (!interface.empty()) {
    for (const char* name : {"HOROVOD_GLOO_IFACE", "GLOO_SOCKET_IFNAME"}) environment.try_emplace(name, interface);
    add_nccl_interface(environment, job, launch.network, traits);
  }
  if (!job.serves_mpi) return;
  // MKL, and with it PyTorch, would take MPI's variables as a reason to use one thread.
  if (!environment.contains("OMP_NUM_THREADS")) environment.try_emplace("MKL_DYNAMIC", "FALSE");
  add_open_mpi_interface(environment, launch.network, traits);
  // For MPICH's ch3 device, and for libfabric.
  environment.try_emplace("MPIR_CVAR_CH3_INTERFACE_HOSTNAME", launch.network.address);
  if (interface.empty()) return;
  for (const char* name : {"FI_TCP_IFACE", "FI_SOCKETS_IFACE"}) environment.try_emplace(name, interface);
}

void add_controller_variables(Environment& environment, wire::Controller controller, bool lacks_pmix) {
  if (controller == wire::Controller::mpi) environment["HOROVOD_CONTROLLER"] = "mpi";
  const bool falls_back = controller == wire::Controller::automatic && lacks_pmix &&
                          lower_case(lookup(environment, "HOROVOD_CONTROLLER").value_or("")) != "mpi";
  if (controller != wire::Controller::gloo && !falls_back) return;
  environment["HOROVOD_CONTROLLER"] = "gloo";
  environment["HOROVOD_CPU_OPERATIONS"] = "gloo";
}

void add_rank_variables(Environment& environment, const wire::JobSetup& job, const wire::HostSetup& host,
                        const wire::JobMap& map, int rank, int size, const RankPlace& place) {
  const auto set = [&](std::initializer_list<std::pair<const char*, int>> numbers) {
    for (const auto& [name, value] : numbers) environment[name] = std::to_string(value);
  };
  set({{"HOROVOD_RANK", rank},
       {"HOROVOD_SIZE", size},
       {"HOROVOD_LOCAL_RANK", place.local_rank},
       {"HOROVOD_LOCAL_SIZE", place.local_size},
       {"HOROVOD_CROSS_RANK", place.cross_rank},
       {"HOROVOD_CROSS_SIZE", place.cross_size},
       {"HVD_RESTART_COUNT", map.restarts}});
  set({{"RANK", rank},
       {"WORLD_SIZE", size},
       {"LOCAL_RANK", place.local_rank},
       {"LOCAL_WORLD_SIZE", place.local_size},
       {"GROUP_RANK", place.host},
       {"GROUP_WORLD_SIZE", static_cast<int>(map.nodes.size())},
       {"ROLE_RANK", rank},
       {"ROLE_WORLD_SIZE", size},
       {"TORCHELASTIC_RESTART_COUNT", map.restarts},
       {"TORCHELASTIC_MAX_RESTARTS", job.max_restarts}});
  if (job.serves_mpi && !map.has_survivors) {
    set({{"OMPI_COMM_WORLD_RANK", rank},
         {"OMPI_COMM_WORLD_SIZE", size},
         {"OMPI_COMM_WORLD_LOCAL_RANK", place.local_rank},
         {"OMPI_COMM_WORLD_LOCAL_SIZE", place.local_size},
         {"OMPI_COMM_WORLD_NODE_RANK", place.local_rank},
         {"PMI_RANK", rank},
         {"PMI_SIZE", size},
         {"MPI_LOCALRANKID", place.local_rank},
         {"MPI_LOCALNRANKS", place.local_size}});
  }
  // Slurm's values describe the agent or the batch script, and frameworks would take them for the rank's.
  if (environment.contains("SLURM_JOB_ID")) {
    set({{"SLURM_PROCID", rank},
         {"SLURM_LOCALID", place.local_rank},
         {"SLURM_NODEID", place.host},
         {"SLURM_NTASKS", size},
         {"SLURM_NPROCS", size}});
  }
  environment["TORCHELASTIC_USE_AGENT_STORE"] = "False";
  environment["HOROVOD_HOSTNAME"] = host.name;
  // An inherited value is likely another job's, but one from -x is intended.
  if (!job.assigned.contains("TORCHELASTIC_RUN_ID")) environment["TORCHELASTIC_RUN_ID"] = job.job_id;
  if (!job.assigned.contains("ROLE_NAME")) environment["ROLE_NAME"] = "default";
  if (!job.assigned.contains("MASTER_ADDR")) environment["MASTER_ADDR"] = map.master_address;
  if (lookup(job.assigned, "MASTER_PORT").value_or("0") == "0")
    environment["MASTER_PORT"] = std::to_string(map.master_port);
}

}  // namespace hvdrun
