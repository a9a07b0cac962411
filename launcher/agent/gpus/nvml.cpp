#include "launcher/agent/gpus/nvml.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <stdexcept>
#include <thread>

namespace hvdrun {
namespace {

// The part of NVML's interface that is used here. NVIDIA gives a function a new name when its arguments change.
enum NvmlResult : int {
  kNvmlSuccess = 0,
  kNvmlInsufficientSize = 7,
  kNvmlTimeout = 10,
  kNvmlFunctionNotFound = 13,
  kNvmlGpuIsLost = 15
};
constexpr int kNvmlGpuSensor = 0;
constexpr int kNvmlUncorrectedErrors = 1;
constexpr int kNvmlVolatileCounter = 0;
constexpr std::uint64_t kNvmlXidEvent = 0x8;

struct NvmlUtilization {
  unsigned gpu;
  unsigned memory;
};
struct NvmlMemory {
  std::uint64_t total;
  std::uint64_t free;
  std::uint64_t used;
};
struct NvmlProcess {
  unsigned pid;
  std::uint64_t used_bytes;
  std::array<unsigned, 2> instances;
};
struct NvmlEvent {
  void* device;
  std::uint64_t type;
  std::uint64_t data;
  std::array<unsigned, 2> instances;
};

}  // namespace

struct Nvml::Library {
  struct Device {
    void* handle = nullptr;
    wire::GpuStatus lasting;  ///< What is not read anew each time.
  };

  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(handle, name));
    return function != nullptr ? function(arguments...) : kNvmlFunctionNotFound;
  }

  /// Calls a function whose last argument receives a value.
  template <class Value, class... Arguments>
  std::optional<Value> get(const char* name, Arguments... arguments) const {
    Value value{};
    return call(name, arguments..., &value) == kNvmlSuccess ? std::optional(value) : std::nullopt;
  }

  std::vector<int> pids_on(void* device) const {
    constexpr const char* kName = "nvmlDeviceGetComputeRunningProcesses_v2";
    unsigned count = 64;
    std::vector<NvmlProcess> processes(count);
    int result = call(kName, device, &count, processes.data());
    if (result == kNvmlInsufficientSize) {
      processes.resize(count);
      result = call(kName, device, &count, processes.data());
    }
    std::vector<int> pids;
    for (unsigned i = 0; result == kNvmlSuccess && i < count; ++i)
      pids.push_back(static_cast<int>(processes.at(i).pid));
    return pids;
  }

  void add_device(unsigned index) {
    Device& device = devices.emplace_back(Device{.lasting = {.index = static_cast<int>(index)}});
    const int result = call("nvmlDeviceGetHandleByIndex_v2", index, &device.handle);
    device.lasting.is_lost = result == kNvmlGpuIsLost;
    if (result != kNvmlSuccess) {
      device.handle = nullptr;
      return;
    }
    std::array<char, 96> name{};
    call("nvmlDeviceGetName", device.handle, name.data(), static_cast<unsigned>(name.size() - 1));
    device.lasting.name = name.data();
    if (events != nullptr) call("nvmlDeviceRegisterEvents", device.handle, kNvmlXidEvent, events);
  }

  void* handle = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);  ///< Never closed: it starts threads.
  void* events = nullptr;
  std::vector<Device> devices;
};

Nvml::Nvml() : library_(std::make_unique<Library>()) {
  if (library_->handle == nullptr) throw std::runtime_error(::dlerror());
  if (const int result = library_->call("nvmlInit_v2"); result != kNvmlSuccess)
    throw std::runtime_error(fmt::format("NVML does not start: error {}", result));
  library_->events = library_->get<void*>("nvmlEventSetCreate").value_or(nullptr);
  const unsigned count = library_->get<unsigned>("nvmlDeviceGetCount_v2").value_or(0);
  for (unsigned index = 0; index < count; ++index) library_->add_device(index);
}

Nvml::~Nvml() {
  if (library_->events != nullptr) library_->call("nvmlEventSetFree", library_->events);
  library_->call("nvmlShutdown");
}

std::vector<wire::GpuStatus> Nvml::read() {
  const Library& nvml = *library_;
  std::vector<wire::GpuStatus> gpus;
  for (const auto& [device, lasting] : nvml.devices) {
    wire::GpuStatus& gpu = gpus.emplace_back(lasting);
    if (device == nullptr) continue;
    NvmlMemory memory{};
    const int result = nvml.call("nvmlDeviceGetMemoryInfo", device, &memory);
    gpu.is_lost = result == kNvmlGpuIsLost;
    if (result == kNvmlSuccess) {
      gpu.used_bytes = memory.used;
      gpu.total_bytes = memory.total;
    }
    if (const auto use = nvml.get<NvmlUtilization>("nvmlDeviceGetUtilizationRates", device))
      gpu.utilization_percent = use->gpu;
    gpu.celsius = nvml.get<unsigned>("nvmlDeviceGetTemperature", device, kNvmlGpuSensor);
    gpu.uncorrected_ecc_errors =
        nvml.get<std::uint64_t>("nvmlDeviceGetTotalEccErrors", device, kNvmlUncorrectedErrors, kNvmlVolatileCounter);
    gpu.throttle_reasons = nvml.get<std::uint64_t>("nvmlDeviceGetCurrentClocksThrottleReasons", device);
    gpu.pids = nvml.pids_on(device);
  }
  return gpus;
}

bool Nvml::wait_for_xid(std::chrono::milliseconds limit) {
  NvmlEvent event{};
  const int result = library_->events == nullptr ? kNvmlFunctionNotFound
                                                 : library_->call("nvmlEventSetWait_v2", library_->events, &event,
                                                                  static_cast<unsigned>(limit.count()));
  if (result != kNvmlSuccess && result != kNvmlTimeout) std::this_thread::sleep_for(limit);
  if (result != kNvmlSuccess || event.type != kNvmlXidEvent) return false;
  for (Library::Device& device : library_->devices) {
    if (device.handle != event.device) continue;
    ++device.lasting.xid_errors;
    device.lasting.last_xid = static_cast<std::uint32_t>(event.data);
  }
  return true;
}

}  // namespace hvdrun
