// A strict model of a GPU, for the stand-ins of CUDA and NCCL. A breach of the real ones' rules ends the process.
//
// Each stream is a thread that dawdles by chance, so only events order their work. A device address cannot be read by
// the host, and is never used again. There is no call that waits for the whole device.
//
//   GPU_DOUBLE_DEVICES   how many GPUs there are; 8 by default
//   GPU_DOUBLE_DRIVER    the driver's CUDA version, such as 12020; by default that of the toolkit
//   GPU_DOUBLE_NCCL      NCCL's version, such as 22501; by default that of nccl.h
//   GPU_DOUBLE_FAULT     "KIND RANK N": the Nth chance of that fault is taken on that HOROVOD_RANK
//   GPU_DOUBLE_LOG       if set, each call of NCCL, each kernel and each slow access to memory is a line on stdout
#pragma once

#include <cuda.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>

// NOLINTNEXTLINE(readability-identifier-naming): cuda.h declares it.
struct CUstream_st {
 public:
  explicit CUstream_st(int gpu) : device(gpu), thread_([this] { work(); }) {}
  ~CUstream_st();
  CUstream_st(const CUstream_st&) = delete;
  CUstream_st& operator=(const CUstream_st&) = delete;

  void enqueue(std::function<void()> task);
  void synchronize();

  const int device;

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::size_t finished_ = 0;
  std::size_t enqueued_ = 0;
  bool is_closing_ = false;
  std::thread thread_;
};

namespace gpu_double {

[[noreturn]] void breach(const std::string& rule);
void require(bool holds, const char* rule);
std::string variable(const char* name, const std::string& otherwise = "");
bool is_fault_due(const std::string& kind);
void log(const std::string& line);

int device_count();
/// This thread's contexts.
std::vector<int>& context_stack();
int current_device();
CUstream_st& stream_for(CUstream stream);

/// Counts what must be gone when the process exits.
void count_live(const char* kind, int change);

CUdeviceptr reserve(std::size_t bytes);
void begin_lifetime(CUdeviceptr address);
void end_lifetime(CUdeviceptr address);
bool is_device_address(const void* address);
std::optional<int> device_of(const void* address);
/// For a stream's tasks.
std::span<std::byte> device_bytes(const void* address, std::size_t bytes);

}  // namespace gpu_double
