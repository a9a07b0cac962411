#include <algorithm>
#include <optional>

#include "common/environment.hpp"
#include "common/files.hpp"
#include "common/nccl_settings.hpp"
#include "common/text.hpp"
#include "worker_runtime/backends/nccl/nccl_communicator.hpp"
#include "worker_runtime/backends/nccl/staging_pool.hpp"
#include "worker_runtime/backends/nccl/transfer_kernel.hpp"

#define HVD_EMBED(name, path)                                                                              \
  asm(".pushsection .rodata\n.balign 16\n.globl " #name "\n.hidden " #name "\n" #name ":\n.incbin \"" path \
      "\"\n"                                                                                               \
      ".byte 0\n.popsection");                                                                             \
  extern "C" [[gnu::visibility("hidden")]] const char name;  // NOLINT(bugprone-macro-parentheses): it declares it.
HVD_EMBED(hvd_kernel_machine_code, HVD_KERNEL_IMAGE ".fatbin")
HVD_EMBED(hvd_kernel_ptx, HVD_KERNEL_IMAGE ".ptx")

namespace hvd::detail {
namespace {

constexpr unsigned kThreadsPerBlock = 256;
constexpr std::uint64_t kValuesPerBlock = std::uint64_t{16} * kThreadsPerBlock;
/// Each job of a launch gets as many blocks as the longest, so a launch of many must not have many for each.
constexpr std::uint64_t kBlocksPerLaunch = 4096;
constexpr std::uint64_t kMinBlocksPerJob = 128;

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
CUstream stream_of(void* stream) { return static_cast<CUstream>(stream); }
CUevent event_of(const GpuHandle& event) { return static_cast<CUevent>(event.get()); }

struct Location {
  int gpu = 0;
  bool is_managed = false;
};

/// Nothing for memory that is on no GPU.
std::optional<Location> locate(const CudaLibrary& cuda, const std::byte& byte) {
  std::array names = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                      CU_POINTER_ATTRIBUTE_IS_MANAGED};
  unsigned type = 0;
  int gpu = 0;
  unsigned is_managed = 0;
  std::array<void*, 3> values = {&type, &gpu, &is_managed};
  if (cuda.cuPointerGetAttributes(names.size(), names.data(), values.data(), address_of(&byte)) != CUDA_SUCCESS)
    return std::nullopt;
  return type == CU_MEMORYTYPE_DEVICE || is_managed != 0 ? std::optional(Location{gpu, is_managed != 0}) : std::nullopt;
}

class CudaGpu : public Gpu {
 public:
  explicit CudaGpu(std::shared_ptr<const CudaContext> context) : context_(std::move(context)), cuda_(context_->cuda) {
    const Current current(*context_);
    CUmodule module = nullptr;
    // The driver compiles the PTX where it, or the GPU, is of another generation than the machine code.
    if (cuda_.cuModuleLoadData(&module, &hvd_kernel_machine_code) != CUDA_SUCCESS)
      check(cuda_.cuModuleLoadData(&module, &hvd_kernel_ptx), "load libhvd's kernel, which needs a CUDA 12 driver");
    module_ = own(module, cuda_.cuModuleUnload);
    check(cuda_.cuModuleGetFunction(&kernel_, module, kTransferKernelName), "find libhvd's kernel");
    idle_stream_ = CudaGpu::new_stream();
    open_pool();
  }

  /// By the host and the bus, as NCCL does it. So MIG instances of one GPU count as one.
  std::string identity() const override {
    std::array<char, 32> bus{};
    check(cuda_.cuDeviceGetPCIBusId(bus.data(), bus.size() - 1, context_->device), "be identified");
    const std::string boot = common::try_read_file("/proc/sys/kernel/random/boot_id").value_or("");
    return common::lookup(nccl_settings_, "NCCL_HOSTID").value_or(common::host_name() + boot) + bus.data();
  }

  bool nccl_orders_launches() const override {
    return common::lookup(nccl_settings_, "NCCL_LAUNCH_ORDER_IMPLICIT") == "1";
  }

  void check_buffer(ConstBytes buffer, void* stream) const override {
    const Current current(*context_);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    check(cuda_.cuStreamIsCapturing(stream_of(stream), &capture), "use the buffer's stream");
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) throw UsageError("a collective cannot be captured in a CUDA graph");
    if (buffer.empty()) return;
    const std::optional<Location> first = locate(cuda_, buffer.front());
    if (!first)
      throw UsageError(
          fmt::format("a GpuSpan on {} is not in GPU memory; use std::span for host memory", context_->host));
    if (!locate(cuda_, buffer.back()))
      throw UsageError(fmt::format("a GpuSpan on {} reaches past the end of its memory", context_->host));
    if (first->is_managed || first->gpu == context_->index) return;
    throw UsageError(
        fmt::format("the buffer is on GPU {} of {}, but the rank's is {}; call cudaSetDevice(session.gpu()) first",
                    first->gpu, context_->host, context_->index));
  }

  GpuHandle new_stream() override {
    const Current current(*context_);
    int lowest = 0;
    int highest = 0;
    CUstream stream = nullptr;
    check(cuda_.cuCtxGetStreamPriorityRange(&lowest, &highest), "make a stream");
    check(cuda_.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, highest), "make a stream");
    return own(stream, cuda_.cuStreamDestroy);
  }

  GpuHandle record_event(void* stream) override { return record(stream, CU_EVENT_DISABLE_TIMING); }
  GpuHandle record_timed_event(void* stream) override { return record(stream, CU_EVENT_DEFAULT); }

  std::vector<std::chrono::nanoseconds> ages_of(std::span<const GpuHandle> events) override {
    const Current current(*context_);
    const GpuHandle now = record_timed_event(idle_stream());
    check(cuda_.cuEventSynchronize(event_of(now)), "tell the time");
    std::vector<std::chrono::nanoseconds> ages;
    for (const GpuHandle& event : events) {
      float milliseconds = 0;
      check(cuda_.cuEventElapsedTime(&milliseconds, event_of(event), event_of(now)), "tell the time");
      ages.emplace_back(static_cast<std::int64_t>(milliseconds * 1e6));
    }
    return ages;
  }

  bool is_complete(const GpuHandle& event) const override {
    const Current current(*context_);
    const CUresult result = cuda_.cuEventQuery(event_of(event));
    if (result != CUDA_ERROR_NOT_READY) check(result, "finish its work");
    return result == CUDA_SUCCESS;
  }

  void enqueue_wait(void* stream, const GpuHandle& event) const override {
    const Current current(*context_);
    check(cuda_.cuStreamWaitEvent(stream_of(stream), event_of(event), 0), "wait for an event");
  }

  void enqueue_clear(void* stream, Bytes data) const override {
    const Current current(*context_);
    if (!data.empty())
      check(cuda_.cuMemsetD8Async(address_of(data.data()), 0, data.size(), stream_of(stream)), "clear memory");
  }

  void enqueue_transfers(void* stream, std::span<const Transfer> transfers) const override {
    const Current current(*context_);
    for (TransferList list; !transfers.empty();) {
      const std::span<const Transfer> part = take_front(transfers, std::min(transfers.size(), list.jobs.size()));
      std::copy(part.begin(), part.end(), list.jobs.begin());
      const std::uint64_t longest = std::ranges::max(part, {}, &Transfer::count).count;
      const std::uint64_t most = std::max(kBlocksPerLaunch / part.size(), kMinBlocksPerJob);
      const auto blocks = static_cast<unsigned>(std::min(longest / kValuesPerBlock + 1, most));
      void* argument = &list;
      check(cuda_.cuLaunchKernel(kernel_, blocks, part.size(), 1, kThreadsPerBlock, 1, 1, 0, stream_of(stream),
                                 &argument, nullptr),
            "run libhvd's kernel");
    }
  }

  void drain(void* stream) const noexcept override {
    const Current current(*context_);
    cuda_.cuStreamSynchronize(stream_of(stream));
  }

  void* idle_stream() const override { return idle_stream_.get(); }

  void copy(void* stream, Bytes to, ConstBytes from) const override {
    if (from.empty()) return;
    const Current current(*context_);
    check(cuda_.cuMemcpyAsync(address_of(to.data()), address_of(from.data()), from.size(), stream_of(stream)), "copy");
    check(cuda_.cuStreamSynchronize(stream_of(stream)), "copy");
  }

  std::shared_ptr<const Bytes> borrow_staging(std::size_t bytes) override { return staging_->borrow(bytes); }

  /// From a stream-ordered pool, because cuMemFree would wait for the whole device.
  Bytes allocate(std::size_t bytes) const override {
    if (bytes == 0) return {};
    const Current current(*context_);
    CUdeviceptr address = 0;
    check(cuda_.cuMemAllocFromPoolAsync(&address, bytes, static_cast<CUmemoryPool>(pool_.get()),
                                        stream_of(idle_stream())),
          fmt::format("allocate {} bytes", bytes));
    drain(idle_stream());
    return {std::bit_cast<std::byte*>(address), bytes};
  }

  void enqueue_free(void* stream, Bytes memory) const noexcept override {
    const Current current(*context_);
    if (!memory.empty()) cuda_.cuMemFreeAsync(address_of(memory.data()), stream_of(stream));
  }

  std::string new_id() const override { return new_nccl_id(*context_); }

  std::unique_ptr<GpuCommunicator> connect(const std::string& id, int rank, int size, void* stream,
                                           GpuCommunicator::Owner owner) override {
    return connect_nccl(context_, id, rank, size, stream_of(stream), std::move(owner));
  }

 private:
  using Current = CudaContext::Current;

  void check(CUresult result, std::string_view action) const { context_->check(result, action); }

  GpuHandle record(void* stream, unsigned flags) const {
    const Current current(*context_);
    CUevent event = nullptr;
    check(cuda_.cuEventCreate(&event, flags), "make an event");
    GpuHandle handle = own(event, cuda_.cuEventDestroy);
    check(cuda_.cuEventRecord(event, stream_of(stream)), "use the stream, which may be another GPU's");
    return handle;
  }

  /// The default pool may make an allocation wait for a free that stands behind a kernel of NCCL's, and that for a dead
  /// peer.
  void open_pool() {
    const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, context_->index}};
    CUmemoryPool pool = nullptr;
    check(cuda_.cuMemPoolCreate(&pool, &properties), "make a memory pool");
    pool_ = own(pool, cuda_.cuMemPoolDestroy);
    int no = 0;
    cuuint64_t kept_bytes = 256 << 20;
    check(cuda_.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &no),
          "make a memory pool");
    check(cuda_.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes), "make a memory pool");
  }

  template <class Object>
  GpuHandle own(Object* object, CUresult (*destroy)(Object*)) const {
    return {object, [context = context_, destroy](Object* gone) {
              const Current current(*context);
              destroy(gone);
            }};
  }

  std::shared_ptr<const CudaContext> context_;
  const CudaLibrary& cuda_;
  const common::Environment nccl_settings_ = common::with_nccl_files(common::read_environment());
  std::shared_ptr<StagingPool> staging_ = std::make_shared<StagingPool>(context_);
  GpuHandle module_;
  CUfunction kernel_ = nullptr;
  GpuHandle pool_;
  GpuHandle idle_stream_;
};

}  // namespace

int built_nccl_version() { return NCCL_VERSION_CODE; }

std::shared_ptr<Gpu> open_gpu(int index, const std::string& host) {
  const CudaLibrary& cuda = load_cuda(host);
  int count = 0;
  if (cuda.cuDeviceGetCount(&count) != CUDA_SUCCESS || index >= count) {
    throw Error(
        fmt::format("{} offers {}, but this rank is to use GPU {}, counted from 0. Start fewer ranks there, or "
                    "share GPUs with hvdrun's --gpus or with HVD_GPU",
                    host, common::counted(count, "GPU"), index));
  }
  load_nccl(host);
  return std::make_shared<CudaGpu>(std::make_shared<CudaContext>(cuda, index, host));
}

std::shared_ptr<Gpu> open_gpu_holding(ConstBytes memory, const std::string& host) {
  const std::optional<Location> location = locate(load_cuda(host), memory.front());
  if (!location)
    throw UsageError(fmt::format("a GpuSpan on {} is not in GPU memory; use std::span for host memory", host));
  return open_gpu(location->gpu, host);
}

}  // namespace hvd::detail
