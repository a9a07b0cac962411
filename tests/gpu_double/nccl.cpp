// The part of NCCL that libhvd calls. Communicators must be non-blocking: a group's work reaches its stream only after
// the caller has polled. Its faults are init-error, init-death, init-stuck, and for a group: error, system, remote and
// stuck. Ranks that cannot reach each other get a system error, as does one whose peer dies during the set-up.
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>

#include "common/environment.hpp"
#include "common/text.hpp"
#include "tests/gpu_double/device.hpp"
#include "tests/gpu_double/nccl_calls.hpp"
#include "tests/gpu_double/nccl_network.hpp"

using namespace gpu_double;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): nccl.h has the names.
struct ncclComm {
  int rank;
  int size;
  int device;
  std::atomic<ncclResult_t> state = ncclInProgress;
  std::atomic<bool> is_aborted = false;
  bool is_deserted = false;
  std::unique_ptr<Mesh> mesh;
  std::thread opening;
  std::function<void()> launch;
  int polls_before_launch = 0;
  std::thread::id thread = std::this_thread::get_id();
};

namespace {

struct OpenGroup {
  ncclComm_t comm = nullptr;
  CUstream stream = nullptr;
  std::vector<Call> calls;
};
thread_local std::optional<OpenGroup> open_group;

/// Of all communicators.
std::atomic<int> kernels_under_way = 0;
std::atomic<int> kernels_running = 0;

int nccl_version() { return std::stoi(variable("GPU_DOUBLE_NCCL", std::to_string(NCCL_VERSION_CODE))); }

void require_own_thread(const ncclComm& comm) {
  require(nccl_version() >= 22602 || comm.thread == std::this_thread::get_id(),
          "before 2.26.2, a non-blocking communicator's calls must be on one thread");
}

void wait_for_abort(const ncclComm& comm) {
  while (!comm.is_aborted) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void open_communicator(ncclComm& comm, const std::string& path) try {
  if (is_fault_due("init-stuck")) return wait_for_abort(comm);
  if (is_fault_due("init-death")) {
    const std::ofstream mark(path + ".died");
    std::raise(SIGKILL);
  }
  const std::string machine = hvd::common::host_name();
  const std::string interface = nccl_interface();
  log("NCCL uses the interface " + interface);
  comm.mesh = std::make_unique<Mesh>(path, comm.rank, comm.size, comm.is_aborted);
  const std::string place = machine + "\n" + interface + "\n" + nccl_host() + " " + std::to_string(comm.device);
  std::map<int, std::string> outgoing;
  std::set<int> everyone;
  for (int peer = 0; peer < comm.size; ++peer) {
    outgoing[peer] = place;
    everyone.insert(peer);
  }
  std::set<std::string> machines;
  std::set<std::string> interfaces;
  std::set<std::string> gpus;
  for (const auto& [peer, message] : comm.mesh->exchange(outgoing, everyone)) {
    const std::vector<std::string_view> lines = hvd::common::split(message, '\n');
    machines.emplace(lines.at(0));
    interfaces.emplace(lines.at(1));
    require(gpus.emplace(lines.at(2)).second, "two ranks on one GPU");
  }
  const bool are_connected = !interfaces.contains("") && (machines.size() == 1 || !interfaces.contains("lo"));
  comm.state = is_fault_due("init-error") || !are_connected ? ncclSystemError : ncclSuccess;
} catch (const Mesh::Aborted&) {
  comm.state = ncclInternalError;
} catch (const Mesh::Refused&) {
  comm.state = ncclSystemError;
}

void run_group(ncclComm& comm, const std::vector<Call>& calls) try {
  if (comm.state != ncclSuccess || comm.is_deserted) return;
  if (is_fault_due("error")) {
    comm.state = ncclUnhandledCudaError;
  } else if (is_fault_due("system")) {
    comm.state = ncclSystemError;
    wait_for_abort(comm);
  } else if (is_fault_due("remote")) {
    comm.state = ncclRemoteError;
    wait_for_abort(comm);
  } else if (is_fault_due("stuck")) {
    wait_for_abort(comm);
  } else {
    return carry_out(calls, *comm.mesh, comm.rank, comm.size);
  }
  comm.mesh->give_up();
} catch (const Mesh::Aborted&) {
  comm.state = ncclInternalError;
  comm.mesh->give_up();
} catch (const Mesh::Deserted&) {
  comm.is_deserted = true;
}

ncclResult_t add_call(ncclComm_t comm, cudaStream_t stream, const Call& call) {
  if (!open_group) breach("the double takes calls only in a group");
  require_own_thread(*comm);
  require(!comm->launch && comm->state != ncclInProgress, "a call on a communicator that is in progress");
  require(stream != nullptr && stream->device == comm->device && current_device() == comm->device,
          "a call on another GPU");
  require(open_group->calls.empty() || (open_group->comm == comm && open_group->stream == stream),
          "a group of several streams");
  open_group->comm = comm;
  open_group->stream = stream;
  open_group->calls.push_back(call);
  log(call.text() + " among " + std::to_string(comm->size));
  return comm->state;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = nccl_version();
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited" : "an injected error";
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  (std::filesystem::current_path() / ("nccl-" + std::to_string(std::random_device{}())))
      .string()
      .copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  require(config->blocking == 0, "a blocking communicator");
  require(rank >= 0 && rank < size && id.internal[0] == '/', "a bad rank or id");
  count_live("communicators", 1);
  ncclComm& comm = *(*result = new ncclComm{rank, size, current_device()});
  comm.opening = std::thread(open_communicator, std::ref(comm), std::string(id.internal));
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm->launch && comm->polls_before_launch-- == 0) std::exchange(comm->launch, {})();
  *state = comm->launch ? ncclInProgress : comm->state.load();
  return ncclSuccess;
}

/// The real one frees device memory, and so waits for the kernels of every communicator.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const std::unique_ptr<ncclComm> owner(comm);
  require_own_thread(*comm);
  comm->is_aborted = true;
  comm->opening.join();
  while (kernels_under_way > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  count_live("communicators", -1);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  require(!open_group, "a group was left open");
  open_group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const OpenGroup group = std::exchange(open_group, std::nullopt).value();
  if (group.calls.empty()) return ncclSuccess;
  if (group.comm->state != ncclSuccess) return group.comm->state;
  group.comm->polls_before_launch = 1;
  group.comm->launch = [group] {
    ++kernels_under_way;
    group.stream->enqueue([group] {
      require(kernels_running++ == 0 || nccl_setting("NCCL_LAUNCH_ORDER_IMPLICIT") == "1",
              "kernels of two communicators run at once, which can deadlock");
      run_group(*group.comm, group.calls);
      --kernels_running;
      --kernels_under_way;
    });
  };
  return ncclInProgress;
}

ncclResult_t ncclAllReduce(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return add_call(comm, stream, {Call::kAllReduce, input, output, count, type, op});
}

ncclResult_t ncclReduce(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return add_call(comm, stream, {Call::kReduce, input, output, count, type, op, root});
}

ncclResult_t ncclReduceScatter(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return add_call(comm, stream, {Call::kReduceScatter, input, output, count, type, op});
}

ncclResult_t ncclBroadcast(const void* input, void* output, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return add_call(comm, stream, {Call::kBroadcast, input, output, count, type, ncclSum, root});
}

ncclResult_t ncclAllGather(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return add_call(comm, stream, {Call::kAllGather, input, output, count, type});
}

ncclResult_t ncclSend(const void* input, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_call(comm, stream, {Call::kSend, input, nullptr, count, type, ncclSum, peer});
}

ncclResult_t ncclRecv(void* output, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_call(comm, stream, {Call::kRecv, nullptr, output, count, type, ncclSum, peer});
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
