#include "tests/gpu_double/device.hpp"

#include <sys/mman.h>

#include <atomic>
#include <map>
#include <random>
#include <sstream>

CUstream_st::~CUstream_st() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void CUstream_st::enqueue(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  ++enqueued_;
  changed_.notify_all();
}

void CUstream_st::synchronize() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this, wanted = enqueued_] { return finished_ >= wanted; });
}

void CUstream_st::work() {
  std::minstd_rand random(std::random_device{}());
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return is_closing_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    if (random() % 8 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 600));
    task();
    task = {};
    lock.lock();
    ++finished_;
    changed_.notify_all();
  }
}

namespace gpu_double {
namespace {

constexpr std::size_t kAddressSpace = std::size_t{64} << 30;
constexpr std::size_t kAlignment = 256;

struct Allocation {
  int device;
  std::vector<std::byte> bytes;
  bool is_live = false;
};

struct Machine {
  std::mutex mutex;
  const CUdeviceptr base = reinterpret_cast<CUdeviceptr>(
      ::mmap(nullptr, kAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  CUdeviceptr next = base;
  std::map<CUdeviceptr, Allocation> allocations;
  std::map<int, CUstream_st> default_streams;
  std::map<std::string, int> live;
  std::map<std::string, int> chances;

  /// The allocation, and the offset in it.
  std::pair<Allocation*, std::size_t> find(const void* pointer) {
    const auto address = reinterpret_cast<CUdeviceptr>(pointer);
    auto found = allocations.upper_bound(address);
    if (found == allocations.begin() || address - (--found)->first >= found->second.bytes.size()) return {};
    return {&found->second, address - found->first};
  }
};

void report_leaks();

/// Never destroyed, since streams may run until the process ends.
Machine& machine() {
  static Machine* const only = (std::atexit(report_leaks), new Machine);
  return *only;
}

void report_leaks() {
  const std::lock_guard lock(machine().mutex);
  for (const auto& [kind, count] : machine().live) {
    if (count != 0) std::fprintf(stderr, "GPU double: %d %s leaked\n", count, kind.c_str());
  }
}

}  // namespace

void breach(const std::string& rule) {
  std::fprintf(stderr, "GPU double: %s\n", rule.c_str());
  std::abort();
}

void require(bool holds, const char* rule) {
  if (!holds) breach(rule);
}

std::string variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

bool is_fault_due(const std::string& kind) {
  std::istringstream words(variable("GPU_DOUBLE_FAULT"));
  std::string wanted;
  std::string rank;
  int chance = 0;
  words >> wanted >> rank >> chance;
  const std::lock_guard lock(machine().mutex);
  return wanted == kind && rank == variable("HOROVOD_RANK") && ++machine().chances[kind] == chance;
}

void log(const std::string& line) {
  if (!variable("GPU_DOUBLE_LOG").empty()) std::puts(line.c_str());
}

int device_count() { return std::stoi(variable("GPU_DOUBLE_DEVICES", "8")); }

std::vector<int>& context_stack() {
  thread_local std::vector<int> stack;
  return stack;
}

int current_device() {
  require(!context_stack().empty(), "a call needs a current context");
  return context_stack().back();
}

CUstream_st& stream_for(CUstream stream) {
  const int device = current_device();
  if (stream != nullptr) return *stream;
  const std::lock_guard lock(machine().mutex);
  return machine().default_streams.try_emplace(device, device).first->second;
}

void count_live(const char* kind, int change) {
  const std::lock_guard lock(machine().mutex);
  machine().live[kind] += change;
}

CUdeviceptr reserve(std::size_t bytes) {
  const int device = current_device();
  Machine& all = machine();
  const std::lock_guard lock(all.mutex);
  const CUdeviceptr address = all.next;
  all.next += (bytes / kAlignment + 2) * kAlignment;
  require(all.next < all.base + kAddressSpace, "out of addresses");
  all.allocations.emplace(address, Allocation{device, std::vector(bytes, std::byte{0xa5})});
  return address;
}

void begin_lifetime(CUdeviceptr address) {
  const std::lock_guard lock(machine().mutex);
  machine().allocations.at(address).is_live = true;
}

void end_lifetime(CUdeviceptr address) {
  const std::lock_guard lock(machine().mutex);
  require(machine().allocations.erase(address) == 1, "memory is freed that is not allocated");
}

bool is_device_address(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address) - machine().base < kAddressSpace;
}

std::optional<int> device_of(const void* address) {
  const std::lock_guard lock(machine().mutex);
  const Allocation* allocation = machine().find(address).first;
  return allocation != nullptr ? std::optional(allocation->device) : std::nullopt;
}

std::span<std::byte> device_bytes(const void* address, std::size_t bytes) {
  if (bytes == 0) return {};
  const std::lock_guard lock(machine().mutex);
  const auto [allocation, offset] = machine().find(address);
  require(allocation != nullptr && allocation->is_live,
          "the GPU touches memory that is freed, not yet allocated, or the host's");
  require(bytes <= allocation->bytes.size() - offset, "the GPU reaches past the end of an allocation");
  return std::span(allocation->bytes).subspan(offset, bytes);
}

}  // namespace gpu_double
