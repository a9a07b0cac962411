// A worker's variables, in layers. Later ones win:
//
//   the agent's own, the driver's, the user's flags     base_environment()
//   defaults, where nothing above set them              add_host_defaults(), add_mpi_defaults()
//   the rank's identity                                 add_rank_variables()
#pragma once

#include <string>

#include "launcher/hosts/placement.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// `own` and `own_user` are the agent's.
Environment base_environment(Environment own, const std::string& own_user, const wire::JobSetup& job,
                             const wire::HostSetup& host);

/// What the defaults need to know about the host.
struct HostTraits {
  std::string temporary_directory;
  std::string shared_memory_directory;
  int usable_cores = 1;
  bool has_rdma = false;
  Environment mca_parameters;  ///< Those that Open MPI's parameter files set.
  std::vector<std::vector<int>> binding_domains;
  Environment nccl_settings;  ///< The user's variables, and those of NCCL's files.
};

/// Fills in `has_rdma`, `mca_parameters` and `nccl_settings`. Blocks on the file system.
void read_host_traits(const Environment& environment, HostTraits& traits);

/// For the topology that the agent reads, and shares with the ranks. Looks for devices in `root`'s /sys and /dev.
const char* hwloc_components(const std::string& root);

void add_host_defaults(Environment& environment, const wire::JobSetup& job, const wire::Launch& launch,
                       const HostTraits& traits);

/// Tells libhvd and Horovod the controller. An automatic one stays unset unless some host `lacks_pmix`.
void add_controller_variables(Environment& environment, wire::Controller controller, bool lacks_pmix);

void add_rank_variables(Environment& environment, const wire::JobSetup& job, const wire::HostSetup& host,
                        const wire::JobMap& map, int rank, int size, const RankPlace& place);

}  // namespace hvdrun
