// The CUDA driver and NCCL, loaded when first needed. They stay loaded, since both leave threads running.
#pragma once

#include <cuda.h>
#include <nccl.h>

#include <string>

// cuda.h makes this a version that drivers before CUDA 12.8 lack.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent second);  // NOLINT

// clang-format off
#define HVD_CUDA_FUNCTIONS(X)                                                                                       \
  X(cuInit) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetPCIBusId)                           \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent)                   \
  X(cuCtxGetStreamPriorityRange) X(cuStreamCreateWithPriority) X(cuStreamDestroy) X(cuStreamWaitEvent)              \
  X(cuStreamSynchronize) X(cuStreamIsCapturing) X(cuEventCreate) X(cuEventRecord) X(cuEventQuery) X(cuEventDestroy) \
  X(cuMemPoolCreate) X(cuMemPoolSetAttribute) X(cuMemPoolDestroy) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync)      \
  X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuPointerGetAttributes) X(cuThreadExchangeStreamCaptureMode)                \
  X(cuModuleLoadData) X(cuModuleGetFunction) X(cuModuleUnload) X(cuLaunchKernel) X(cuMemHostAlloc) X(cuMemFreeHost) \
  X(cuEventSynchronize) X(cuEventElapsedTime)

#define HVD_NCCL_FUNCTIONS(X)                                                                                       \
  X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetUniqueId) X(ncclCommInitRankConfig)          \
  X(ncclCommGetAsyncError) X(ncclCommAbort) X(ncclGroupStart) X(ncclGroupEnd) X(ncclAllReduce) X(ncclReduce)        \
  X(ncclReduceScatter) X(ncclBroadcast) X(ncclAllGather) X(ncclSend) X(ncclRecv)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define HVD_FUNCTION_POINTER(name) decltype(&::name) name = nullptr;

namespace hvd::detail {

struct CudaLibrary {
  HVD_CUDA_FUNCTIONS(HVD_FUNCTION_POINTER)

  std::string describe(CUresult result) const;
};

struct NcclLibrary {
  HVD_NCCL_FUNCTIONS(HVD_FUNCTION_POINTER)
};

/// These throw Error, naming the host. The driver has been initialised, and has a GPU.
const CudaLibrary& load_cuda(const std::string& host);
const NcclLibrary& load_nccl(const std::string& host);

}  // namespace hvd::detail
