#pragma once

#include <mutex>

#include "common/handles.hpp"
#include "worker_runtime/backends/gpu.hpp"

namespace hvd::detail {

/// The GPU of this rank, which is opened when first needed. Safe from any thread.
class RankGpu : common::NonMovable {
 public:
  RankGpu(int index, std::string host) : index_(index), host_(std::move(host)) {}

  int index() const { return index_; }
  /// Throws Error.
  std::shared_ptr<Gpu> get() {
    const std::lock_guard lock(mutex_);
    if (!gpu_) gpu_ = open_gpu(index_, host_);
    return gpu_;
  }

 private:
  int index_;
  std::string host_;
  std::mutex mutex_;
  std::shared_ptr<Gpu> gpu_;
};

}  // namespace hvd::detail
