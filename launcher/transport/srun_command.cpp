#include "launcher/transport/srun_command.hpp"

#include <algorithm>
#include <array>

namespace hvdrun {
namespace {

/// srun takes these for flags. They describe the job's tasks, which are not the agents, or would garble the streams.
bool shapes_a_step(std::string_view name) {
  constexpr std::array kBeginnings = {"SLURM_NTASKS",    "SLURM_NPROCS",     "SLURM_CPUS_PER_",    "SRUN_CPUS_PER_",
                                      "SLURM_TRES_",     "SLURM_GPUS",       "SLURM_GPU_BIND",     "SLURM_CPU_BIND",
                                      "SLURM_MEM_BIND",  "SLURM_MEM_PER_",   "SLURM_DISTRIBUTION", "SLURM_HINT",
                                      "SLURM_EXACT",     "SLURM_EXCLUSIVE",  "SLURM_HOSTFILE",     "SLURM_LABELIO",
                                      "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE",   "SRUN_INPUT",
                                      "SRUN_OUTPUT",     "SRUN_ERROR"};
  return std::ranges::any_of(kBeginnings, [&](std::string_view beginning) { return name.starts_with(beginning); });
}

}  // namespace

bool is_for_srun(const LoginOptions& options, const Host& host) {
  const bool asks_for_login =
      !options.rsh.empty() || options.port || !options.identity_file.empty() || host.port || !host.user.empty();
  return !asks_for_login && options.srun_nodes.contains(host.name);
}

/// It gets no signal when hvdrun dies, which would make it kill the agent outright. The end of its input does better.
SpawnRequest srun_request(const LoginOptions& options, const Host& host, const std::string& program) {
  SpawnRequest request{.command = {"srun", "--nodes=1", "--ntasks=1", "--nodelist=" + host.name, "--overlap", "--whole",
                                   "--cpu-bind=none", "--mpi=none", "--unbuffered", "--quiet", "--export=ALL",
                                   "--chdir=/", "--job-name=hvd-agent", program},
                       .environment = options.srun_environment};
  std::erase_if(request.environment, [](const auto& variable) { return shapes_a_step(variable.first); });
  return request;
}

}  // namespace hvdrun
