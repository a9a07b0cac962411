#include "worker_runtime/rendezvous/launcher_variables.hpp"

#include <fmt/core.h>

#include <hvd/error.hpp>

#include "common/text.hpp"
#include "worker_runtime/protocol/worker_messages.hpp"

namespace hvd::detail {
namespace {

using common::Environment;
using common::lookup;

int number_in(const Environment& variables, const char* name, int otherwise) {
  return common::parse_number<int>(lookup(variables, name).value_or("")).value_or(otherwise);
}

int required_number(const Environment& variables, const char* name, int least, int most) {
  const int number = number_in(variables, name, -1);
  if (number >= least && number <= most) return number;
  throw UsageError(fmt::format("the variable {} needs a whole number from {} to {}, not {}", name, least, most,
                               common::quote(lookup(variables, name).value_or(""))));
}

/// "n07" for "n[07-09,12],m3".
std::string first_slurm_node(std::string_view list) {
  std::string name;
  bool is_in_brackets = false;
  bool is_past_first = false;
  for (const char letter : list) {
    if (letter == '[' || letter == ']') {
      is_in_brackets = letter == '[';
      is_past_first = false;
    } else if (is_in_brackets && (letter == ',' || letter == '-')) {
      is_past_first = true;
    } else if (letter == ',') {
      break;
    } else if (!is_past_first) {
      name += letter;
    }
  }
  return name;
}

/// From the variables of torch.distributed's env:// method.
TcpStoreJob env_job(const Environment& variables) {
  TcpStoreJob job{.size = number_in(variables, "WORLD_SIZE", 1)};
  job.rank = required_number(variables, "RANK", 0, job.size - 1);
  job.host = lookup(variables, "MASTER_ADDR").value_or("");
  if (job.host.empty()) throw UsageError("the variable MASTER_ADDR needs the name or address of rank 0's host");
  job.port = required_number(variables, "MASTER_PORT", 1, 65535);
  job.launcher_hosts_store = lookup(variables, "TORCHELASTIC_USE_AGENT_STORE") == "True";
  job.is_on_one_host = number_in(variables, "LOCAL_WORLD_SIZE", 0) == job.size;
  job.id = lookup(variables, "TORCHELASTIC_RUN_ID").value_or("");
  return job;
}

TcpStoreJob slurm_job(const Environment& variables, int size) {
  TcpStoreJob job{.rank = required_number(variables, "SLURM_PROCID", 0, size - 1), .size = size};
  const int job_number = number_in(variables, "SLURM_JOB_ID", 0);
  const int step = number_in(variables, "SLURM_STEP_ID", 0);
  job.host = lookup(variables, "MASTER_ADDR")
                 .value_or(first_slurm_node(lookup(variables, "SLURM_STEP_NODELIST").value_or("")));
  // Below the kernel's ephemeral ports, and different for the jobs and steps that are likely to share a node.
  const auto own_port = static_cast<int>(20'000 + (job_number * 97U + step) % 9'000);
  job.port = lookup(variables, "MASTER_PORT") ? required_number(variables, "MASTER_PORT", 1, 65535) : own_port;
  job.is_on_one_host = number_in(variables, "SLURM_STEP_NUM_NODES", 0) == 1;
  job.id = fmt::format("{}.{}", job_number, step);
  return job;
}

}  // namespace

std::string own_host(const Environment& variables) {
  return lookup(variables, "HOROVOD_HOSTNAME").value_or(common::host_name());
}

int worker_number(const Environment& variables) { return number_in(variables, protocol::kWorkerVariable, -1); }

bool started_by_agent(const Environment& variables) {
  const int size = number_in(variables, "HOROVOD_SIZE", 1);
  const bool is_under_torchrun = lookup(variables, "TORCHELASTIC_USE_AGENT_STORE") == "True";
  return lookup(variables, protocol::kAgentSocketVariable) && !is_under_torchrun &&
         number_in(variables, "OMPI_COMM_WORLD_SIZE", size) == size;
}

int gpu_index(const Environment& variables, int local_rank) {
  const auto text = lookup(variables, protocol::kGpuVariable);
  const bool belongs_to_outer_job = lookup(variables, protocol::kAgentSocketVariable) && !started_by_agent(variables);
  if (!text || belongs_to_outer_job) return local_rank;
  const int index = common::parse_number<int>(*text).value_or(-1);
  if (index >= 0) return index;
  throw UsageError(fmt::format("the variable {} needs a whole number of 0 or more, not {}", protocol::kGpuVariable,
                               common::quote(*text)));
}

std::optional<TcpStoreJob> find_torchrun_job(const Environment& variables) {
  // hvdrun sets torchrun's variables too, and an mpirun within its job inherits them.
  const bool are_from_hvdrun =
      lookup(variables, protocol::kAgentSocketVariable) && lookup(variables, "TORCHELASTIC_USE_AGENT_STORE") != "True";
  if (are_from_hvdrun || !lookup(variables, "TORCHELASTIC_RUN_ID")) return std::nullopt;
  return env_job(variables);
}

std::optional<TcpStoreJob> find_srun_or_env_job(const Environment& variables) {
  const int slurm_tasks = number_in(variables, "SLURM_STEP_NUM_TASKS", 1);
  std::optional<TcpStoreJob> job;
  if (number_in(variables, "WORLD_SIZE", 1) > 1 && lookup(variables, "RANK")) {
    job = env_job(variables);
  } else if (slurm_tasks > 1) {
    job = slurm_job(variables, slurm_tasks);
  }
  // Another launcher, which Slurm or a script may have started once on each host.
  for (const char* name : {"HOROVOD_SIZE", "WORLD_SIZE", "PMI_SIZE"}) {
    const int size = number_in(variables, name, 1);
    if (size <= 1 || (job && size == job->size)) continue;
    throw UsageError(
        fmt::format("{} says that this job has {} ranks, but its launcher offers libhvd no way to reach them. Start it "
                    "with hvdrun, torchrun, srun or Open MPI's mpirun",
                    name, size));
  }
  return job;
}

}  // namespace hvd::detail
