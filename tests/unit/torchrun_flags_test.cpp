#include "launcher/driver/plan/job_hosts.hpp"
#include "tests/unit/parse_settings.hpp"

namespace hvdrun {
namespace {

std::vector<int> slots_for(const std::string& arguments, const Environment& inherited = {}) {
  std::vector<int> slots;
  for (const Host& host : find_job_hosts(settings_of(arguments, inherited), inherited).hosts)
    slots.push_back(host.slots);
  return slots;
}

TEST_CASE("torchrun: the slots of a line", "[torchrun]") {
  const Environment slurm = {{"SLURM_JOB_NODELIST", "a,b"}, {"SLURM_TASKS_PER_NODE", "1(x2)"}, {"SLURM_NTASKS", "2"}};
  CHECK(slots_for("--standalone") == std::vector{1});
  CHECK(slots_for("--nproc_per_node=3") == std::vector{3});
  CHECK(slots_for("--nproc 3 --nnode 1:1", slurm) == std::vector{3});
  CHECK(slots_for("--nproc-per-node 3 --nnodes 2", slurm) == std::vector{3, 3});
  CHECK(slots_for("--nproc-per-node 3 -H a,b:2") == std::vector{3, 2});
  CHECK(slots_for("--rdzv-backend=c10d --rdzv-endpoint=localhost:0 --nproc-per-node 2", slurm) == std::vector{2});
  CHECK(settings_of("--rdzv-endpoint 127.0.0.1:1234").assigned.at("MASTER_PORT") == "1234");
  CHECK(settings_of("--max_restarts 3").recovery.max_restarts == 3);
  CHECK_MENTIONS(message_of<UsageError>([] { slots_for("--nnodes 2"); }), "-H host1,host2");
  CHECK_MENTIONS(message_of<UsageError>([] { slots_for("--standalone -H a,b"); }), "asks for 1 host, but -H has 2");
}

TEST_CASE("torchrun: a flag that cannot apply says what to write", "[torchrun]") {
  const auto [arguments, advice] = GENERATE(table<const char*, const char*>({
      {"--nnodes 1:4", "--min-np"},
      {"--nnodes two", "needs a number"},
      {"--nnodes 2 --standalone", "-H host1,host2"},
      {"--node_rank 1", "only once"},
      {"--rdzv_endpoint=head:29400", "--hostfile"},
      {"--rdzv-endpoint=localhost:x", "the port of --rdzv-endpoint"},
      {"--rdzv-backend etcd", "not needed"},
      {"--log_dir logs", "--output-filename"},
      {"-t 3", "--output-filename"},
      {"--local-ranks-filter=0", "--output-ranks"},
      {"--nproc-per-node 0", "gpu, cpu, auto"},
      {"--nproc-per-node 2 --slots-per-host 2", "exclude each other"},
  }));
  CHECK_MENTIONS(refusal_of(arguments), advice);
}

}  // namespace
}  // namespace hvdrun
