#pragma once

#include <atomic>
#include <mutex>

#include "common/handles.hpp"
#include "worker_runtime/backends/gpu.hpp"

namespace hvd::detail {

/// The GPU of this rank, which is opened when first needed. Safe from any thread.
class RankGpu : public std::enable_shared_from_this<RankGpu>, common::NonMovable {
 public:
  RankGpu(int index, std::string host) : index_(index), host_(std::move(host)) {}

  int index() const { return index_; }
  /// Throws Error.
  std::shared_ptr<Gpu> get() {
    const std::lock_guard lock(mutex_);
    if (!gpu_) gpu_ = open_gpu(index_, host_);
    return gpu_;
  }

  /// Whether the program goes on after a failure, as within elastic::run. Its waits must then see every error, so they
  /// are the host's and not a stream's.
  bool must_survive_failures() const { return must_survive_failures_; }
  void set_must_survive_failures(bool must) { must_survive_failures_ = must; }

 private:
  int index_;
  std::string host_;
  std::atomic<bool> must_survive_failures_ = false;
  std::mutex mutex_;
  std::shared_ptr<Gpu> gpu_;
};

}  // namespace hvd::detail
