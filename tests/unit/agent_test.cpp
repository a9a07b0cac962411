#include "launcher/agent/host_inspection.hpp"
#include "launcher/agent/rendezvous/mpi_environment.hpp"
#include "launcher/agent/rendezvous/store_packing.hpp"
#include "launcher/agent/workers/cpu_binding.hpp"
#include "launcher/agent/workers/worker_environment.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch_directory.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

TEST_CASE("agent: cgroup quotas") {
  CHECK(cores_of_quota("250000 100000\n") == 2);
  CHECK(cores_of_quota("50000\n100000\n") == 1);
  for (const char* unlimited : {"max 100000", "-1 100000", ""}) CHECK_FALSE(cores_of_quota(unlimited));
}

TEST_CASE("agent: a stored value may have 4 MiB") {
  std::string value(std::size_t{4} << 20, 'x');
  CHECK((unpacked(packed({"key", value})).value == value));
  CHECK_THROWS_AS(packed({"key", value + "x"}), protocol::ProtocolError);
}

TEST_CASE("agent: ranks wrap round the cores and share sockets in blocks") {
  std::vector<std::size_t> cores;
  std::vector<std::size_t> sockets;
  for (int rank = 0; rank < 5; ++rank) {
    cores.push_back(domain_of_rank(wire::Binding::core, rank, 5, 4));
    sockets.push_back(domain_of_rank(wire::Binding::socket, rank, 5, 2));
  }
  CHECK(cores == std::vector<std::size_t>{0, 1, 2, 3, 0});
  CHECK(sockets == std::vector<std::size_t>{0, 0, 0, 1, 1});
}

TEST_CASE("agent: an outer launcher's variables do not reach the workers") {
  const wire::JobSetup job{.forwarded = {{"PMIX_RANK", "3"}, {"PMIX_MCA_psec", "native"}, {"PMI_FD", "5"}}};
  CHECK(base_environment({{"OMPI_COMM_WORLD_SIZE", "8"}}, "", job, {}) == Environment{{"PMIX_MCA_psec", "native"}});
}

TEST_CASE("agent: Open MPI keeps its RDMA drivers where there is an RDMA adapter") {
  const auto defaults = [](bool has_rdma, int prefix_length) {
    Environment environment;
    const wire::Launch launch{{"eth0", "10.1.2.3", prefix_length}};
    add_host_defaults(environment, {}, launch, {.has_rdma = has_rdma});
    add_mpi_defaults(environment, {}, launch, 2, {.has_rdma = has_rdma});
    return environment;
  };
  CHECK(defaults(false, 16).contains("OMPI_MCA_mtl"));
  CHECK_FALSE(defaults(true, 16).contains("OMPI_MCA_mtl"));
  CHECK(defaults(true, 20).at("OMPI_MCA_btl_tcp_if_include") == "10.1.0.0/20");
  CHECK(defaults(true, 32).at("OMPI_MCA_btl_tcp_if_include") == "eth0");
}

TEST_CASE("agent: the PCI devices are read only where there is an RDMA adapter or a GPU") {
  const auto reads_pci_with = [](const std::string& device) {
    const ScratchDirectory root;
    std::filesystem::create_directories(root.path() + device);
    return !std::string_view(hwloc_components(root.path())).starts_with("-gl,-pci");
  };
  for (const char* device : {"/sys/class/infiniband/mlx5_0", "/sys/class/cxi/cxi0", "/dev/nvidiactl", "/dev/kfd"}) {
    CHECK(reads_pci_with(device));
  }
  for (const char* other : {"/sys/class/infiniband", "/dev/null"}) CHECK_FALSE(reads_pci_with(other));
}

}  // namespace
}  // namespace hvdrun
