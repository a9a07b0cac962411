#pragma once

#include "worker_runtime/backends/gpu.hpp"
#include "worker_runtime/backends/nccl/cuda_context.hpp"

namespace hvd::detail {

std::string new_nccl_id(const CudaContext& context);
std::unique_ptr<GpuCommunicator> connect_nccl(std::shared_ptr<const CudaContext> context, const std::string& id,
                                              int rank, int size, CUstream stream, GpuCommunicator::Owner owner);

}  // namespace hvd::detail
