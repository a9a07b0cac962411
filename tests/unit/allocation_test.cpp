#include "launcher/hosts/allocation.hpp"

#include "launcher/base/usage_error.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/host_summary.hpp"
#include "tests/unit/scratch_directory.hpp"

namespace hvdrun {
namespace {

HostList allocated(const Environment& variables) { return read_allocation(variables, {.default_slots = 9}).value(); }

TEST_CASE("allocation: none outside a scheduler") { CHECK_FALSE(read_allocation({{"SLURM_CONF", "/etc/x"}}, {})); }

TEST_CASE("allocation: Slurm") {
  CHECK(summary(allocated({{"SLURM_JOB_NODELIST", "g[09-11],h3"}, {"SLURM_TASKS_PER_NODE", "4(x3),2"}})) ==
        "g09:4 g10:4 g11:4 h3:2");
  CHECK(summary(allocated({{"SLURM_NODELIST", "g1"}, {"SLURM_TASKS_PER_NODE", "22"}})) == "g1:22");
}

TEST_CASE("allocation: a Slurm job's id alone is none") { CHECK_FALSE(read_allocation({{"SLURM_JOB_ID", "1"}}, {})); }

TEST_CASE("allocation: Slurm's slots follow the tasks that were asked for, or else the GPUs") {
  const auto slots = [](const Environment& more, int wanted_ranks = 0) {
    Environment variables = {
        {"SLURM_JOB_NODELIST", "a,b"}, {"SLURM_TASKS_PER_NODE", "8(x2)"}, {"SLURM_JOB_CPUS_PER_NODE", "8(x2)"}};
    overlay(variables, more);
    return summary(read_allocation(variables, {}, wanted_ranks).value());
  };
  CHECK(slots({}) == "a:1 b:1");
  CHECK(slots({}, 5) == "a:3 b:2");
  CHECK(slots({}, 99) == "a:8 b:8");
  CHECK(slots({{"SLURM_NTASKS", "16"}}) == "a:8 b:8");
  CHECK(slots({{"SLURM_GPUS_ON_NODE", "4"}}) == "a:4 b:4");
  CHECK(slots({{"SLURM_GPUS_ON_NODE", "4"}, {"SLURM_GPUS_PER_NODE", "a100:2"}}) == "a:2 b:2");
  CHECK(slots({{"CUDA_VISIBLE_DEVICES", "0,1"}}) == "a:2 b:2");
  CHECK(slots({{"SLURM_JOB_GPUS", "0,1,3"}}) == "a:3 b:3");
  const Environment one_task = {{"SLURM_JOB_NODELIST", "a"},
                                {"SLURM_TASKS_PER_NODE", "1"},
                                {"SLURM_JOB_CPUS_PER_NODE", "1"},
                                {"SLURM_NTASKS", "1"},
                                {"SLURM_GPUS", "4"}};
  CHECK(slots(one_task) == "a:1");
  CHECK(slots(one_task, 4) == "a:4");
  CHECK(slots(one_task, 5) == "a:4");
}

TEST_CASE("allocation: LSF") {
  const ScratchDirectory directory;
  CHECK(summary(allocated({{"LSB_MCPU_HOSTS", "ash 4 elm 2 "}, {"LSB_HOSTS", "oak"}})) == "ash:4 elm:2");
  CHECK(summary(allocated({{"LSB_DJOB_HOSTFILE", directory.write("h", "ash\nelm\nash\n")}})) == "ash:2 elm:1");
  CHECK(summary(allocated({{"LSB_HOSTS", "ash ash elm"}})) == "ash:2 elm:1");
  CHECK(allocated({{"LSB_MCPU_HOSTS", "ash 1 elm 1"}}).warnings.empty());
  CHECK_MENTIONS(allocated({{"LSB_MCPU_HOSTS", "batch1 1 elm 42"}}).warnings.at(0),
                 "batch1 has one slot and looks like");
}

TEST_CASE("allocation: PBS and Grid Engine") {
  const ScratchDirectory directory;
  CHECK(summary(allocated({{"PBS_NODEFILE", directory.write("p", "ash\nelm\nash\n")}})) == "ash:2 elm:1");
  CHECK(summary(allocated({{"PE_HOSTFILE", directory.write("g", "ash 4 a.q@ash UNDEFINED\nash 1 b.q@ash 0,1\n")}})) ==
        "ash:5");
}

TEST_CASE("allocation: one that cannot be read is an error") {
  const auto slurm = [](const char* tasks) {
    return Environment{{"SLURM_JOB_NODELIST", "g[1-2]"}, {"SLURM_TASKS_PER_NODE", tasks}};
  };
  for (const Environment& variables :
       {slurm(""), slurm("4"), slurm("4(x3)"), slurm("4(x"), slurm("four,4"), slurm("1(x99999999999)"), slurm("0(x2)"),
        Environment{{"LSB_JOBID", "1"}}, Environment{{"LSB_MCPU_HOSTS", "ash 4 elm"}},
        Environment{{"LSB_HOSTS", std::string(5000, 'a')}}, Environment{{"PBS_JOBID", "1"}},
        Environment{{"PBS_NODEFILE", "/dev/null"}}, Environment{{"PE_HOSTFILE", "/no/such/file"}}}) {
    CHECK_THROWS_AS(allocated(variables), UsageError);
  }
}

}  // namespace
}  // namespace hvdrun
