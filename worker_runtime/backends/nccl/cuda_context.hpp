#pragma once

#include <fmt/core.h>

#include <hvd/error.hpp>

#include "common/handles.hpp"
#include "worker_runtime/backends/nccl/libraries.hpp"

namespace hvd::detail {

/// A GPU's primary context, which is the one that CUDA's runtime API uses too.
class CudaContext : common::NonMovable {
 public:
  /// Makes it the thread's for a while. If that fails, so does the next call.
  class Current : common::NonMovable {
   public:
    explicit Current(const CudaContext& context)
        : cuda_(context.cuda), is_pushed_(cuda_.cuCtxPushCurrent(context.handle_) == CUDA_SUCCESS) {
      cuda_.cuThreadExchangeStreamCaptureMode(&other_mode_);
    }
    ~Current() {
      cuda_.cuThreadExchangeStreamCaptureMode(&other_mode_);
      CUcontext popped = nullptr;
      if (is_pushed_) cuda_.cuCtxPopCurrent(&popped);
    }

   private:
    const CudaLibrary& cuda_;
    bool is_pushed_;
    /// Otherwise our calls would break a graph that the program is capturing on any stream.
    CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  CudaContext(const CudaLibrary& library, int gpu, std::string host_name)
      : cuda(library), index(gpu), host(std::move(host_name)) {
    check(cuda.cuDeviceGet(&device, index), "be found");
    check(cuda.cuDevicePrimaryCtxRetain(&handle_, device), "be opened");
  }
  ~CudaContext() { cuda.cuDevicePrimaryCtxRelease(device); }

  void check(CUresult result, std::string_view action) const {
    if (result != CUDA_SUCCESS)
      throw Error(fmt::format("GPU {} on {} cannot {}: {}", index, host, action, cuda.describe(result)));
  }

  const CudaLibrary& cuda;
  const int index;
  const std::string host;
  CUdevice device = 0;

 private:
  CUcontext handle_ = nullptr;
};

}  // namespace hvd::detail
