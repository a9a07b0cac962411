#include "launcher/transport/srun_command.hpp"

#include <algorithm>
#include <array>

namespace hvdrun {
namespace {

/// srun reads these environment variables as flags. They describe the job's tasks, which are not the agents, or would
/// garble the streams.
bool configures_step(std::string_view name) {
  constexpr std::array kPrefixes = {"SLURM_NTASKS",    "SLURM_NPROCS",     "SLURM_CPUS_PER_",    "SRUN_CPUS_PER_",
                                    "SLURM_TRES_",     "SLURM_GPUS",       "SLURM_GPU_BIND",     "SLURM_CPU_BIND",
                                    "SLURM_MEM_BIND",  "SLURM_MEM_PER_",   "SLURM_DISTRIBUTION", "SLURM_HINT",
                                    "SLURM_EXACT",     "SLURM_EXCLUSIVE",  "SLURM_HOSTFILE",     "SLURM_LABELIO",
                                    "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE",   "SRUN_INPUT",
                                    "SRUN_OUTPUT",     "SRUN_ERROR"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

}  // namespace

bool is_for_srun(const LoginOptions& options, const Host& host) {
  const bool asks_for_login =
      !options.rsh.empty() || options.port || !options.identity_file.empty() || host.port || !host.user.empty();
  return !asks_for_login && options.srun_nodes.contains(host.name);
}

/// srun gets no signal when hvdrun dies, since it would then kill the agent. The end of stdin lets the agent clean up.
SpawnRequest srun_request(const LoginOptions& options, const Host& host, const std::string& program) {
  SpawnRequest request{.command = {"srun", "--nodes=1", "--ntasks=1", "--nodelist=" + host.name, "--overlap", "--whole",
                                   "--cpu-bind=none", "--mpi=none", "--unbuffered", "--quiet", "--export=ALL",
                                   "--chdir=/", "--job-name=hvd-agent", program},
                       .environment = options.srun_environment};
  std::erase_if(request.environment, [](const auto& variable) { return configures_step(variable.first); });
  return request;
}

}  // namespace hvdrun
