// The environment variables with which Open MPI, MPICH and their transports run well and safely under hvdrun.
#pragma once

#include "launcher/agent/workers/worker_environment.hpp"

namespace hvdrun {

/// The user's variables stand, with one exception: in a job on one host, Open MPI's list of transports loses those
/// that shared memory makes idle. `host_count` is that of the generation, whose MPI processes all start anew.
void add_mpi_defaults(Environment& environment, const wire::JobSetup& job, const wire::Launch& launch, int host_count,
                      const HostTraits& traits);

}  // namespace hvdrun
