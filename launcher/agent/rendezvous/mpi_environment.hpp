// The environment variables with which Open MPI, MPICH and their transports run well and safely under hvdrun.
#pragma once

#include "launcher/agent/workers/worker_environment.hpp"

namespace hvdrun {

/// The user's variables win, with one exception: in a job on one host, Open MPI's list of transports loses those
/// that shared memory makes needless. `host_count` is that of the generation, whose MPI processes all start anew.
void add_mpi_defaults(Environment& environment, const wire::JobSetup& job, const wire::Launch& launch, int host_count,
                      const HostTraits& traits);

/// Without a PMIx server, Open MPI would run each rank as a job of one. This makes its MPI_Init fail, and print `why`.
void disable_open_mpi(Environment& environment, std::string why);

}  // namespace hvdrun
