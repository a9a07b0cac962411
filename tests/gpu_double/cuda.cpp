// The part of CUDA's driver API that libhvd and the tests call.
#include <array>
#include <bit>
#include <cstring>
#include <future>
#include <map>
#include <memory>

#include "tests/gpu_double/device.hpp"
#include "worker_runtime/backends/nccl/libraries.hpp"
#include "worker_runtime/backends/nccl/transfer_kernel.hpp"
#include "worker_runtime/kernels/dtypes.hpp"

using namespace gpu_double;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): cuda.h has the names.
struct CUctx_st {};
struct CUmod_st {};
struct CUfunc_st {};
struct CUmemPoolHandle_st {};
struct CUevent_st {
  int device;
  bool is_timed;
  std::shared_future<std::chrono::steady_clock::time_point> happened;
};

namespace {

std::array<CUctx_st, 64> contexts;
CUfunc_st transfer_kernel;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void* as_pointer(CUdeviceptr address) { return std::bit_cast<void*>(address); }

CUresult enqueue(CUstream handle, std::function<void()> task) {
  CUstream_st& stream = stream_for(handle);
  if (stream.device != current_device()) return CUDA_ERROR_INVALID_HANDLE;
  stream.enqueue(std::move(task));
  return CUDA_SUCCESS;
}

template <class Object>
CUresult create(const char* kind, Object** result, std::unique_ptr<Object> object) {
  count_live(kind, 1);
  *result = object.release();
  return CUDA_SUCCESS;
}

template <class Object>
CUresult destroy(const char* kind, Object* object) {
  current_device();
  count_live(kind, -1);
  std::unique_ptr<Object>(object).reset();
  return CUDA_SUCCESS;
}

using hvd::detail::size_of;

/// The host's address of `count` values on the device, each of `parts` numbers.
void* reach_values(const void* address, std::size_t count, hvd::DType type, std::size_t parts) {
  require(reinterpret_cast<CUdeviceptr>(address) % size_of(type) == 0, "a misaligned address");
  return device_bytes(address, count * parts * size_of(type)).data();
}

void run_kernel(const hvd::detail::TransferList& list, std::size_t jobs, std::uint64_t threads) {
  using Action = hvd::detail::Transfer::Action;
  for (hvd::detail::Transfer job : std::span(list.jobs).first(jobs)) {
    const bool reads_split = job.action == Action::narrow && size_of(job.to_type) == 8;
    const bool writes_split = job.action == Action::widen && size_of(job.from_type) == 8;
    if (job.action != Action::fill) job.from = reach_values(job.from, job.count, job.from_type, reads_split ? 2 : 1);
    const std::size_t written = job.action == Action::measure ? hvd::detail::kExponentTableBytes : job.count;
    job.to = reach_values(job.to, written, job.to_type, writes_split ? 2 : 1);
    for (std::uint64_t thread = 0; thread < threads; ++thread) hvd::detail::TransferThread{job, thread, threads}.run();
  }
}

struct PinnedMemory {
  std::mutex mutex;
  std::map<const std::byte*, std::vector<std::byte>> blocks;
};

/// Never destroyed, since a static session may outlive it.
PinnedMemory& pinned_memory() {
  static auto* const only = new PinnedMemory;
  return *only;
}

bool is_pageable(const void* address) {
  PinnedMemory& pinned = pinned_memory();
  const auto* byte = static_cast<const std::byte*>(address);
  const std::lock_guard lock(pinned.mutex);
  auto block = pinned.blocks.upper_bound(byte);
  return !is_device_address(address) &&
         (block == pinned.blocks.begin() || byte >= (--block)->first + block->second.size());
}

/// A driver takes machine code only of its own major version of CUDA, and PTX up to its own version.
bool can_load(const void* image) {
  constexpr std::uint32_t kFatBinaryMagic = 0xba55ed50;
  const int driver = std::stoi(variable("GPU_DOUBLE_DRIVER", std::to_string(CUDA_VERSION)));
  if (std::memcmp(image, &kFatBinaryMagic, sizeof kFatBinaryMagic) == 0) return driver / 1000 >= CUDA_VERSION / 1000;
  const char* version = std::strstr(static_cast<const char*>(image), "\n.version ");
  constexpr double kPtxBehindCuda = 4;
  const double newest = driver / 1000 - kPtxBehindCuda + driver % 1000 / 100.0;  // NOLINT(bugprone-integer-division)
  return version != nullptr && std::stod(std::string(version + std::strlen("\n.version "), 4)) <= newest;
}

}  // namespace

CUresult cuInit(unsigned /*flags*/) { return device_count() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "an error of the double";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = device_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return index < device_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetPCIBusId(char* text, int room, CUdevice device) {
  std::snprintf(text, room, "0000:%02x:00.0", device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  count_live("contexts", 1);
  *context = &contexts.at(device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  count_live("contexts", -1);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  context_stack().push_back(static_cast<int>(context - contexts.data()));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = &contexts.at(current_device());
  context_stack().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  current_device();
  *lowest = 0;
  *highest = -5;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int /*priority*/) {
  require(flags == CU_STREAM_NON_BLOCKING, "a stream would wait for the default stream");
  return create("streams", stream, std::make_unique<CUstream_st>(current_device()));
}

CUresult cuStreamDestroy(CUstream stream) { return destroy("streams", stream); }

CUresult cuStreamSynchronize(CUstream stream) {
  stream_for(stream).synchronize();
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream /*stream*/, CUstreamCaptureStatus* status) {
  *status = is_fault_due("capture") ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return enqueue(stream, [happened = event->happened] { happened.wait(); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  const bool is_timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
  return create("events", event, std::make_unique<CUevent_st>(CUevent_st{current_device(), is_timed}));
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const auto promise = std::make_shared<std::promise<std::chrono::steady_clock::time_point>>();
  event->happened = promise->get_future();
  return enqueue(stream, [promise] { promise->set_value(std::chrono::steady_clock::now()); });
}

CUresult cuEventQuery(CUevent event) {
  require(capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED, "a query would break a graph that is being captured");
  return event->happened.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? CUDA_SUCCESS
                                                                                        : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  event->happened.wait();
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent second) {
  require(first->is_timed && second->is_timed, "the time of an event that has none");
  if (cuEventQuery(first) != CUDA_SUCCESS || cuEventQuery(second) != CUDA_SUCCESS) return CUDA_ERROR_NOT_READY;
  *milliseconds = std::chrono::duration<float, std::milli>(second->happened.get() - first->happened.get()).count();
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  current_device();
  count_live("pinned blocks", 1);
  std::vector<std::byte> block(bytes, std::byte{0xa5});
  *address = block.data();
  const std::lock_guard lock(pinned_memory().mutex);
  pinned_memory().blocks.emplace(block.data(), std::move(block));
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* address) {
  count_live("pinned blocks", -1);
  const std::lock_guard lock(pinned_memory().mutex);
  require(pinned_memory().blocks.erase(static_cast<std::byte*>(address)) == 1, "memory is freed that is not pinned");
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) { return destroy("events", event); }

CUresult cuMemAllocAsync(CUdeviceptr* address, std::size_t bytes, CUstream stream) {
  if (is_fault_due("memory")) return CUDA_ERROR_OUT_OF_MEMORY;
  count_live("allocations", 1);
  return enqueue(stream, [reserved = *address = reserve(bytes)] { begin_lifetime(reserved); });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  require(properties->location.id == current_device(), "a pool on another GPU");
  return create("pools", pool, std::make_unique<CUmemPoolHandle_st>());
}

CUresult cuMemPoolSetAttribute(CUmemoryPool /*pool*/, CUmemPool_attribute /*name*/, void* /*value*/) {
  return CUDA_SUCCESS;
}
CUresult cuMemPoolDestroy(CUmemoryPool pool) { return destroy("pools", pool); }

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, std::size_t bytes, CUmemoryPool /*pool*/, CUstream stream) {
  return cuMemAllocAsync(address, bytes, stream);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  count_live("allocations", -1);
  return enqueue(stream, [address] { end_lifetime(address); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  if (is_pageable(as_pointer(to)) || is_pageable(as_pointer(from))) log("slow: a copy of pageable memory");
  return enqueue(stream, [=] {
    const auto reach = [bytes](void* address) {
      return is_device_address(address) ? device_bytes(address, bytes).data() : address;
    };
    std::memcpy(reach(as_pointer(to)), reach(as_pointer(from)), bytes);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream stream) {
  return enqueue(stream, [=] { std::memset(device_bytes(as_pointer(to), bytes).data(), value, bytes); });
}

// NOLINTNEXTLINE(readability-non-const-parameter)
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* names, void** values, CUdeviceptr address) {
  const std::optional<int> device = device_of(as_pointer(address));
  for (unsigned i = 0; i < count; ++i) {
    int& value = *static_cast<int*>(values[i]) = 0;
    if (names[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && device) value = CU_MEMORYTYPE_DEVICE;
    if (names[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) value = device.value_or(-2);
  }
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  current_device();
  if (!can_load(image)) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  return create("modules", module, std::make_unique<CUmod_st>());
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  *function = &transfer_kernel;
  return std::strcmp(name, hvd::detail::kTransferKernelName) == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) { return destroy("modules", module); }

CUresult cuLaunchKernel(CUfunction /*function*/, unsigned blocks, unsigned jobs, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned /*shared*/, CUstream stream, void** arguments,
                        void** /*extra*/) {
  const auto& list = *static_cast<const hvd::detail::TransferList*>(arguments[0]);
  require(blocks > 0 && jobs > 0 && jobs <= list.jobs.size() && threads <= 1024 && grid_z * block_y * block_z == 1,
          "a bad grid");
  log("kernel of " + std::to_string(jobs));
  for (const hvd::detail::Transfer& job : std::span(list.jobs).first(jobs)) {
    if ((reinterpret_cast<CUdeviceptr>(job.from) | reinterpret_cast<CUdeviceptr>(job.to)) % 16 != 0)
      log("slow: a kernel's accesses are not aligned to 16 bytes");
  }
  return enqueue(stream, [=] { run_kernel(list, jobs, std::uint64_t{blocks} * threads); });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return enqueue(stream, [=] { function(argument); });
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
