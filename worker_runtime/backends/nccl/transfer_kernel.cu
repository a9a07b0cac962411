#include "worker_runtime/backends/nccl/transfer_kernel.hpp"

extern "C" __global__ void hvd_transfer(const __grid_constant__ hvd::detail::TransferList list) {
  const std::uint64_t threads = blockDim.x;
  const std::uint64_t first = blockIdx.x * threads + threadIdx.x;
  hvd::detail::TransferThread{list.jobs[blockIdx.y], first, gridDim.x * threads}.run();
}
