#include "worker_runtime/session/launch_variables.hpp"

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

}  // namespace

std::string own_host(const Environment& variables) {
  return lookup(variables, "HOROVOD_HOSTNAME").value_or(common::host_name());
}

int worker_number(const Environment& variables) { return number_in(variables, protocol::kWorkerVariable, -1); }

bool started_by_agent(const Environment& variables) {
  const int size = number_in(variables, "HOROVOD_SIZE", 1);
  return lookup(variables, protocol::kAgentSocketVariable) &&
         number_in(variables, "OMPI_COMM_WORLD_SIZE", size) == size;
}

int gpu_index(const Environment& variables, int local_rank) {
  const auto text = lookup(variables, protocol::kGpuVariable);
  const bool is_outer_job_s = lookup(variables, protocol::kAgentSocketVariable) && !started_by_agent(variables);
  if (!text || is_outer_job_s) return local_rank;
  const int index = common::parse_number<int>(*text).value_or(-1);
  if (index >= 0) return index;
  throw UsageError(fmt::format("the variable {} needs a whole number of 0 or more, not {}", protocol::kGpuVariable,
                               common::quote(*text)));
}

void refuse_unknown_launcher(const Environment& variables) {
  for (const char* name : {"HOROVOD_SIZE", "WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (number_in(variables, name, 1) <= 1) continue;
    throw UsageError(
        fmt::format("{} says that this job has several ranks, but its launcher offers libhvd no way to reach "
                    "them. Start it with hvdrun, or with Open MPI's mpirun",
                    name));
  }
}

}  // namespace hvd::detail
