#include <filesystem>
#include <fstream>
#include <set>

#include "launcher/agent/python/python_stack.hpp"
#include "launcher/agent/rendezvous/mpi_environment.hpp"
#include "launcher/agent/rendezvous/store_packing.hpp"
#include "launcher/agent/workers/cpu_binding.hpp"
#include "launcher/agent/workers/worker_environment.hpp"
#include "launcher/os/host_resources.hpp"
#include "launcher/os/port_reservation.hpp"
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

TEST_CASE("agent: no port is reserved twice") {
  // So many that random choices alone would collide.
  const std::vector<PortReservation> reservations(600);
  std::set<int> ports;
  for (const PortReservation& reservation : reservations) ports.insert(reservation.port());
  CHECK(ports.size() == reservations.size());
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

TEST_CASE("agent: binding domains follow the machine's topology, not its CPU numbers") {
  // Two sockets with alternating CPUs. Each has two cores, which are NUMA nodes too, and CPU n + 4 shares n's core.
  const ScratchDirectory root;
  for (int cpu = 0; cpu < 8; ++cpu) {
    const std::string directory = root.path() + "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    const int core = cpu % 4;
    std::filesystem::create_directories(directory + "/topology");
    std::filesystem::create_directories(directory + "/node" + std::to_string(core % 2 * 2 + core / 2));
    std::ofstream(directory + "/topology/core_siblings_list") << (cpu % 2 == 0 ? "0,2,4,6\n" : "1,3,5,7\n");
    std::ofstream(directory + "/topology/thread_siblings_list") << core << "," << core + 4 << "\n";
  }
  using Domains = std::vector<std::vector<int>>;
  const std::vector<int> all = {0, 1, 2, 3, 4, 5, 6, 7};
  CHECK(binding_domains(wire::Binding::core, all, root.path()) == Domains{{0, 4}, {2, 6}, {1, 5}, {3, 7}});
  CHECK(binding_domains(wire::Binding::socket, all, root.path()) == Domains{{0, 2, 4, 6}, {1, 3, 5, 7}});
  CHECK(binding_domains(wire::Binding::numa, {1, 2, 5}, root.path()) == Domains{{2}, {1, 5}});
  CHECK(binding_domains(wire::Binding::none, all, root.path()).empty());
  // A sandbox may show no topology.
  CHECK(binding_domains(wire::Binding::core, {8, 9}, root.path()) == Domains{{8}, {9}});
  CHECK(binding_domains(wire::Binding::socket, {8, 9}, root.path()) == Domains{{8, 9}});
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

TEST_CASE("python stacks: the main thread's, by the user's own frames") {
  const PythonStack stack = parse_python_stack(R"(Thread 0x1 (most recent call first):
  File "/work/logger.py", line 3 in flush

Thread 0x2 (most recent call first):
  File "/usr/lib/python3.11/selectors.py", line 415 in select
  File "/usr/lib/python3.11/queue.py", line 9 in get
  File "/env/lib/python3.11/site-packages/torch/utils/data/dataloader.py", line 724 in __next__
  File "/tmp/job/hvdrun-hook.zip/_hvdrun_hook/training.py", line 1 in _read
  File "/work/it is in "train".py", line 88 in main
  File "/workshop/run.py", line 2 in <module>
)",
                                               "/work");
  CHECK(stack.location == "it is in \"train\".py:88 in main");
  CHECK(stack.activity == "waiting for its DataLoader");
  CHECK(stack.frames == std::vector<std::string>{"select (selectors.py:415)", "...",
                                                 "__next__ (torch/utils/data/dataloader.py:724)",
                                                 "main (it is in \"train\".py:88)", "<module> (/workshop/run.py:2)"});
}

TEST_CASE("python stacks: an installed program is the user's code") {
  CHECK(parse_python_stack(R"(  File "/env/site-packages/torch/_tensor.py", line 6 in backward
  File "/env/site-packages/mine/train.py", line 7 in main
  File "<frozen runpy>", line 8 in _run_code)",
                           "/work")
            .location == "mine/train.py:7 in main");
  CHECK(parse_python_stack("  File \", line  in ", "/work").frames.empty());
}

}  // namespace
}  // namespace hvdrun
