// What the environment variables say about the launcher that has started this process.
#pragma once

#include <optional>

#include "common/environment.hpp"

namespace hvd::detail {

/// As the user listed it, if hvdrun has said.
std::string own_host(const common::Environment& variables);
/// -1 outside a job of hvdrun's.
int worker_number(const common::Environment& variables);
/// Not when another launcher runs inside an hvdrun job, and its ranks only inherit the agent's socket.
bool started_by_agent(const common::Environment& variables);
/// Throws UsageError.
int gpu_index(const common::Environment& variables, int local_rank);

/// A job whose ranks find each other through a TCPStore.
struct TcpStoreJob {
  int rank = 0;
  int size = 0;
  std::string host;
  int port = 0;
  bool launcher_hosts_store = false;  ///< Otherwise rank 0 does.
  bool is_on_one_host = false;
  std::string id;  ///< Tells this job from others that use the port.
};

/// That of torchrun, which may itself run under srun or mpirun. These two throw UsageError.
std::optional<TcpStoreJob> find_torchrun_job(const common::Environment& variables);
/// That of srun, or of anything that sets RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT. Nothing for a job of one. It
/// throws if the variables tell of several ranks and no way to reach them: each would train alone, and silently give
/// wrong results.
std::optional<TcpStoreJob> find_srun_or_env_job(const common::Environment& variables);

}  // namespace hvd::detail
