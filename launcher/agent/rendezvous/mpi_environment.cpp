#include "launcher/agent/rendezvous/mpi_environment.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "common/text.hpp"

namespace hvdrun {
namespace {

/// Open MPI's byte transfer layers (BTLs) between hosts that open network ports.
constexpr std::array<std::string_view, 5> kNetworkBtls = {"tcp", "ofi", "uct", "usnic", "openib"};

bool is_shared_memory_btl(std::string_view name) { return name == "vader" || name == "sm" || name == "smcuda"; }
bool is_network_btl(std::string_view name) { return std::ranges::find(kNetworkBtls, name) != kNetworkBtls.end(); }

/// `selection` is a value of the parameter btl: the names to use, or after ^ those not to use. One that rules out
/// shared memory comes back as it is.
std::string without_network_btls(std::string_view selection) {
  const bool excludes = selection.empty() || selection.starts_with('^');
  std::vector<std::string_view> names = split(selection.substr(selection.starts_with('^') ? 1 : 0), ',');
  const auto is_usable_anywhere = [](std::string_view name) { return name == "vader" || name == "sm"; };
  const bool allows_shared_memory =
      excludes ? std::ranges::none_of(names, is_usable_anywhere) : std::ranges::any_of(names, is_shared_memory_btl);
  if (!allows_shared_memory) return std::string(selection);
  std::erase_if(names, is_network_btl);
  if (excludes) names.insert(names.end(), kNetworkBtls.begin(), kNetworkBtls.end());
  return fmt::format("{}{}", excludes ? "^" : "", fmt::join(names, ","));
}

void add_open_mpi_variables(Environment& environment, const wire::JobSetup& job, const wire::Launch& launch,
                            const HostTraits& traits) {
  // Only the environment overrides these. Parameter files do not, because distributions set some of them there.
  const auto set_default = [&](const std::string& name, const std::string& value) {
    environment.try_emplace("OMPI_MCA_" + name, value);
  };
  // With either of these, each rank of Open MPI 4 silently runs as a job of one.
  environment["OMPI_MCA_schizo"] = "^orte,slurm";
  // In the job's directories, these files go with the job, and two agents on one machine do not collide.
  set_default("orte_tmpdir_base", traits.temporary_directory);
  for (const char* component : {"btl_vader", "btl_sm", "osc_sm", "osc_rdma"}) {
    set_default(fmt::format("{}_backing_directory", component), traits.shared_memory_directory);
  }
  if (launch.oversubscribed) set_default("mpi_oversubscribe", "1");
  // Loading the PSM libraries sleeps for about 200 ms.
  if (!traits.has_rdma || job.tcp_only) set_default("mtl", "^psm,psm2,ofi");
  if (job.tcp_only) {
    set_default("pml", "ob1");
    set_default("btl", "self,vader,tcp");
    set_default("osc", "^ucx");
    set_default("coll", "^hcoll,ucc");
  }
}

/// Open MPI's TCP transport listens on every address, whatever btl_tcp_if_include says, so it has to be left out.
void leave_out_network_btls(Environment& environment, const HostTraits& traits) {
  const std::string from_files = lookup(traits.mca_parameters, "btl").value_or("");
  std::string& selection = environment.try_emplace("OMPI_MCA_btl", from_files).first->second;
  selection = without_network_btls(selection);
}

/// UCX listens on each network device that it may use, and libfabric's sockets provider on the first that it finds.
void keep_to_loopback(Environment& environment, bool uses_rdma) {
  if (uses_rdma) {
    // Naming a device would also take the RDMA devices away, which can be the fastest way between a host's GPUs.
    environment.try_emplace("UCX_TLS", "^tcp");
  } else {
    environment.try_emplace("UCX_NET_DEVICES", "lo");
  }
  environment.try_emplace("FI_SOCKETS_IFACE", "lo");
}

}  // namespace

void add_mpi_defaults(Environment& environment, const wire::JobSetup& job, const wire::Launch& launch, int host_count,
                      const HostTraits& traits) {
  // hwloc's GL plug-in otherwise connects to X displays, local TCP ports included.
  environment.try_emplace("HWLOC_COMPONENTS", "-gl");
  add_open_mpi_variables(environment, job, launch, traits);
  // MPICH 5 does not start if it finds the variables of both PMI and PMIx, unless it is told which to use.
  environment.try_emplace("MPIR_CVAR_PMI_VERSION", "1");
  if (host_count == 1) leave_out_network_btls(environment, traits);
  if (host_count == 1 || launch.network.is_loopback()) keep_to_loopback(environment, traits.has_rdma && !job.tcp_only);
}

void disable_open_mpi(Environment& environment, std::string why) {
  // Open MPI 4 and 5 open the framework "if" early, and stop with the name of a component that they cannot find. A
  // comma would end the name, and ^ is reserved.
  std::ranges::replace(why, ',', ';');
  std::erase(why, '^');
  environment["OMPI_MCA_if"] = fmt::format("none (hvdrun: {})", why);
}

}  // namespace hvdrun
