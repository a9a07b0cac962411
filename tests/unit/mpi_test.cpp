// mpirun's arguments, and the variables for MPI libraries.
#include "launcher/agent/rendezvous/mpi_environment.hpp"
#include "tests/unit/parse_settings.hpp"

namespace hvdrun {
namespace {

using MpiWords = std::vector<std::string>;

Settings with_mpi_arguments(const std::string& arguments, const Environment& inherited = {}) {
  return settings_of(shell_word("--mpi-args=" + arguments), inherited);
}

Environment mpi_variables(Environment user, int host_count, const HostTraits& traits = {}) {
  add_mpi_defaults(user, {}, {{"eth0", "10.1.2.3", 16}}, host_count, traits);
  return user;
}

TEST_CASE("mpirun's arguments: the usual recipes stay with hvdrun") {
  const std::string recipe = GENERATE(
      "-bind-to none -map-by slot -x NCCL_DEBUG=INFO -mca pml ob1 -mca btl ^openib",
      "--allow-run-as-root --display-map --tag-output -mca oob_tcp_if_include eth0 -mca plm_rsh_no_tree_spawn 1",
      "-mca orte_abort_on_non_zero_status 1 -verbose --mca orte_keep_fqdn_hostnames t --mca routed direct",
      "--prtemca plm_ssh_no_tree_spawn true --prtemca routed_radix 600 --prtemca prte_if_include eth0 --display map",
      "--bind-to=none --map-by=:OVERSUBSCRIBE --rank-by slot --mca rmaps_base_mapping_policy slot");
  CHECK(with_mpi_arguments(recipe).launcher == Launcher::hvdrun);
}

TEST_CASE("mpirun's arguments: what hvdrun cannot carry out goes to mpirun") {
  const std::string arguments =
      GENERATE("--map-by node", "--map-by slot:PE=4", "-N 2", "-mca orte_abort_on_non_zero_status 0", "--mca plm tm",
               "--mca plm_rsh_num_concurrent x", "--prtemca state_base_verbose 5", "--mca plm_rsh_args", "--wdir");
  CHECK(with_mpi_arguments(arguments).launcher == Launcher::mpirun);
}

TEST_CASE("mpirun's arguments: logins") {
  for (const std::string spelling : {"-mca plm_rsh", "--prtemca plm_ssh"}) {
    CHECK(with_mpi_arguments(spelling + "_args '-p 2222  -q'").login.ssh_arguments == MpiWords{"-p", "2222", "-q"});
    CHECK(with_mpi_arguments(spelling + "_agent '/no/such : /bin/sh -e'").login.rsh == MpiWords{"/bin/sh", "-e"});
    CHECK(with_mpi_arguments(spelling + "_agent 'ssh : rsh'").login.rsh.empty());
    CHECK(with_mpi_arguments(spelling + "_num_concurrent 3").mpi.max_concurrent_logins == 3);
  }
  CHECK(settings_of("--rsh mine --mpi-args '-mca plm_rsh_agent other'").login.rsh == MpiWords{"mine"});
  CHECK(with_mpi_arguments("--mca plm rsh", {{"SLURM_JOB_ID", "7"}}).login.rsh == MpiWords{"ssh"});
}

TEST_CASE("mpirun's arguments: other spellings of hvdrun's own settings") {
  const Settings settings = with_mpi_arguments(
      "--wdir /w --timestamp-output --mca hwloc_base_binding_policy core --mca mca_base_env_list 'A=1;B=2' "
      "--pmixmca gds hash --mca rmaps_base_oversubscribe true");
  CHECK((settings.wdir == "/w" && settings.output.timestamps && settings.mpi.oversubscribes));
  CHECK(settings.binding == wire::Binding::core);
  CHECK(settings.assigned == Environment{{"A", "1"}, {"B", "2"}, {"PMIX_MCA_gds", "hash"}});
  CHECK(refusal_of("--mpi-args '--timeout soon'").starts_with("mpirun's --timeout needs"));
}

TEST_CASE("mpi: one host needs no network transport, unless shared memory is ruled out") {
  const auto btl_of = [](const std::string& given) {
    return mpi_variables({{"OMPI_MCA_btl", given}}, 1).at("OMPI_MCA_btl");
  };
  CHECK(btl_of("self,vader,tcp") == "self,vader");
  CHECK(btl_of("^smcuda,openib") == "^smcuda,tcp,ofi,uct,usnic,openib");
  for (const char* kept : {"self,tcp", "^vader", "^sm,openib"}) CHECK(btl_of(kept) == kept);
  CHECK(mpi_variables({}, 1, {.mca_parameters = {{"btl", "tcp,self"}}}).at("OMPI_MCA_btl") == "tcp,self");
  CHECK(mpi_variables({}, 1).at("UCX_NET_DEVICES") == "lo");
  const Environment with_rdma = mpi_variables({}, 1, {.has_rdma = true});
  CHECK((with_rdma.at("UCX_TLS") == "^tcp" && !with_rdma.contains("UCX_NET_DEVICES")));
  for (const char* name : {"OMPI_MCA_btl", "UCX_NET_DEVICES"}) CHECK_FALSE(mpi_variables({}, 2).contains(name));
}

TEST_CASE("mpi: MPICH is told to use PMI-1") { CHECK(mpi_variables({}, 2).at("MPIR_CVAR_PMI_VERSION") == "1"); }

}  // namespace
}  // namespace hvdrun
