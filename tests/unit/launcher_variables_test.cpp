#include <hvd/error.hpp>

#include "tests/unit/catch.hpp"
#include "worker_runtime/rendezvous/launcher_variables.hpp"

namespace hvd::detail {
namespace {

common::Environment with(common::Environment variables, const common::Environment& more) {
  common::overlay(variables, more);
  return variables;
}

const common::Environment kSrun = {{"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_PROCID", "3"}, {"SLURM_JOB_ID", "4000000"}};
const common::Environment kTorchrun = {{"TORCHELASTIC_RUN_ID", "none"},
                                       {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                                       {"RANK", "5"},
                                       {"WORLD_SIZE", "8"},
                                       {"MASTER_ADDR", "head"},
                                       {"MASTER_PORT", "29500"}};

TEST_CASE("launcher: under srun the store is on the step's first node") {
  const auto [list, first] = GENERATE(table<std::string, std::string>(
      {{"a", "a"}, {"a-1,b", "a-1"}, {"n[07-09,12],m3", "n07"}, {"r[2,4]-n[10-11].x,y[1]", "r2-n10.x"}}));
  const TcpStoreJob job = find_srun_or_env_job(with(kSrun, {{"SLURM_STEP_NODELIST", list}})).value();
  CHECK((job.host == first && job.rank == 3 && job.size == 4 && !job.launcher_hosts_store));
  CHECK((job.port >= 20'000 && job.port < 29'000));
  CHECK(find_srun_or_env_job(with(kSrun, {{"SLURM_STEP_ID", "1"}})).value().port != job.port);
}

TEST_CASE("launcher: the innermost one counts") {
  CHECK(find_torchrun_job(with(kSrun, kTorchrun)).value().size == 8);
  const common::Environment hvdrun =
      with(kTorchrun, {{"HVD_AGENT_SOCKET", "s"}, {"TORCHELASTIC_USE_AGENT_STORE", "False"}});
  CHECK((started_by_agent(with(kSrun, hvdrun)) && !find_torchrun_job(hvdrun)));
  CHECK((!started_by_agent(with(hvdrun, kTorchrun)) && find_torchrun_job(with(hvdrun, kTorchrun))));
  CHECK_FALSE(find_srun_or_env_job({{"SLURM_NTASKS", "4"}}));
}

TEST_CASE("launcher: variables that do not add up are refused by name") {
  const auto error = [](const common::Environment& variables) {
    return message_of<UsageError>([&] { find_srun_or_env_job(variables); });
  };
  CHECK_MENTIONS(error(with(kSrun, {{"PMI_SIZE", "16"}})), "PMI_SIZE says that this job has 16 ranks");
  CHECK_MENTIONS(error(with(kTorchrun, {{"RANK", "8"}})), "RANK needs a whole number from 0 to 7, not '8'");
  CHECK_MENTIONS(error(with(kTorchrun, {{"MASTER_PORT", "http"}})), "MASTER_PORT");
  CHECK_MENTIONS(error(with(kTorchrun, {{"MASTER_ADDR", ""}})), "MASTER_ADDR");
}

}  // namespace
}  // namespace hvd::detail
