// GPUs that a test describes in the directory $NVML_DOUBLE, and can change at any time. GPU N is the directory N, with
// a file for each figure: name, use, used, total, celsius, ecc, throttle and pids. A missing file is a figure that is
// not supported. The file `lost` makes the GPU fall off the bus, `hang` blocks its queries, and `xid` is an error,
// which is reported once.
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace {

enum Result : int { kSuccess = 0, kNotSupported = 3, kInsufficientSize = 7, kNoDriver = 9, kTimeout = 10, kLost = 15 };
constexpr std::uint64_t kXidEvent = 0x8;
constexpr std::chrono::milliseconds kPollInterval{10};

struct Device {
  std::filesystem::path directory;
  bool reports_xids = false;
};
struct ProcessInfo {
  unsigned pid;
  std::uint64_t used_bytes;
  std::array<unsigned, 2> instances;
};
struct EventData {
  Device* device;
  std::uint64_t type;
  std::uint64_t data;
};

std::array<Device, 16> devices;
unsigned device_count = 0;

template <class Value>
int read_figure(const Device* device, const char* name, Value* value) {
  while (exists(device->directory / "hang")) std::this_thread::sleep_for(kPollInterval);
  if (exists(device->directory / "lost")) return kLost;
  return std::ifstream(device->directory / name) >> *value ? kSuccess : kNotSupported;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are NVML's names.
extern "C" {

int nvmlInit_v2() {
  const char* root = std::getenv("NVML_DOUBLE");
  if (root == nullptr) return kNoDriver;
  for (device_count = 0; device_count < devices.size(); ++device_count) {
    devices.at(device_count) = {std::filesystem::path(root) / std::to_string(device_count)};
    if (!exists(devices.at(device_count).directory)) break;
  }
  return kSuccess;
}

int nvmlShutdown() { return kSuccess; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = device_count;
  return kSuccess;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
  *device = &devices.at(index);
  return exists((*device)->directory / "lost") ? kLost : kSuccess;
}

int nvmlDeviceGetName(Device* device, char* name, unsigned size) {
  return std::ifstream(device->directory / "name").get(name, size, '\0') ? kSuccess : kNotSupported;
}

int nvmlDeviceGetUtilizationRates(Device* device, unsigned* gpu_and_memory) {
  return read_figure(device, "use", gpu_and_memory);
}

int nvmlDeviceGetMemoryInfo(Device* device, std::uint64_t* total_free_used) {
  const int result = read_figure(device, "total", &total_free_used[0]);
  return result != kSuccess ? result : read_figure(device, "used", &total_free_used[2]);
}

int nvmlDeviceGetTemperature(Device* device, int sensor, unsigned* celsius) {
  return sensor == 0 ? read_figure(device, "celsius", celsius) : kNotSupported;
}

int nvmlDeviceGetTotalEccErrors(Device* device, int error_type, int counter, std::uint64_t* count) {
  return error_type == 1 && counter == 0 ? read_figure(device, "ecc", count) : kNotSupported;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Device* device, std::uint64_t* reasons) {
  return read_figure(device, "throttle", reasons);
}

int nvmlDeviceGetComputeRunningProcesses_v2(Device* device, unsigned* count, ProcessInfo* processes) {
  std::ifstream file(device->directory / "pids");
  const unsigned room = *count;
  *count = 0;
  for (unsigned pid = 0; file >> pid; ++*count) {
    if (*count < room) processes[*count] = {pid};
  }
  return *count > room ? kInsufficientSize : kSuccess;
}

int nvmlEventSetCreate(void** set) {
  *set = &devices;
  return kSuccess;
}

int nvmlEventSetFree(void* /*set*/) { return kSuccess; }

int nvmlDeviceRegisterEvents(Device* device, std::uint64_t types, void* /*set*/) {
  device->reports_xids = (types & kXidEvent) != 0;
  return kSuccess;
}

int nvmlEventSetWait_v2(void* /*set*/, EventData* event, unsigned milliseconds) {
  for (std::chrono::milliseconds waited{}; waited.count() <= milliseconds; waited += kPollInterval) {
    for (Device& device : devices) {
      *event = {&device, kXidEvent};
      if (!device.reports_xids || !(std::ifstream(device.directory / "xid") >> event->data)) continue;
      remove(device.directory / "xid");
      return kSuccess;
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  return kTimeout;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
