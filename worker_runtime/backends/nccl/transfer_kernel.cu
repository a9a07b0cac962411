#include "worker_runtime/backends/nccl/transfer_kernel.hpp"

extern "C" __global__ void hvd_transfer(const __grid_constant__ hvd::detail::TransferList list) {
  const std::uint64_t threads = blockDim.x;
  hvd::detail::TransferThread{list[blockIdx.y], blockIdx.x * threads + threadIdx.x, gridDim.x * threads}.run();
}
