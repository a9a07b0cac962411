// In place of the backend, where CUDA or NCCL was not found at build time.
#include <hvd/error.hpp>

#include "worker_runtime/backends/gpu.hpp"

namespace hvd::detail {

std::shared_ptr<Gpu> open_gpu(int /*index*/, const std::string& host) {
  throw Error("libhvd on " + host +
              " was built without NCCL. Build it where the CUDA toolkit and nccl.h are installed");
}

std::shared_ptr<Gpu> open_gpu_holding(ConstBytes /*memory*/, const std::string& host) { return open_gpu(0, host); }

int built_nccl_version() { return 0; }

}  // namespace hvd::detail
