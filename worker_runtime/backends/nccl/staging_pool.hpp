#pragma once

#include <map>
#include <mutex>

#include "worker_runtime/backends/nccl/cuda_context.hpp"
#include "worker_runtime/kernels/bytes.hpp"

namespace hvd::detail {

/// Pinned host memory, in blocks whose sizes are powers of two. It frees none before its own end, since freeing waits
/// for the whole device. Safe from any thread.
class StagingPool : public std::enable_shared_from_this<StagingPool>, common::NonMovable {
 public:
  explicit StagingPool(std::shared_ptr<const CudaContext> context) : context_(std::move(context)) {}
  ~StagingPool();

  std::shared_ptr<const Bytes> borrow(std::size_t bytes);

 private:
  void* take_block(std::size_t bytes);

  std::shared_ptr<const CudaContext> context_;
  std::mutex mutex_;
  std::multimap<std::size_t, void*> unused_;
};

}  // namespace hvd::detail
