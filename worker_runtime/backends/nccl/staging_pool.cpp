#include "worker_runtime/backends/nccl/staging_pool.hpp"

#include <bit>

namespace hvd::detail {
namespace {

constexpr std::size_t kMinPinnedBytes = std::size_t{64} << 10;
/// One very large tensor must not keep its size locked for the rest of the job.
constexpr std::size_t kMaxPinnedBytes = std::size_t{256} << 20;

}  // namespace

StagingPool::~StagingPool() {
  const CudaContext::Current current(*context_);
  for (const auto& [bytes, block] : unused_) context_->cuda.cuMemFreeHost(block);
}

std::shared_ptr<const Bytes> StagingPool::borrow(std::size_t bytes) {
  struct Loan {
    std::shared_ptr<void> memory;
    Bytes bytes;
  };
  const auto loan = std::make_shared<Loan>();
  if (bytes > kMaxPinnedBytes) {
    loan->memory = std::make_unique_for_overwrite<std::byte[]>(bytes);  // NOLINT(modernize-avoid-c-arrays)
  } else {
    const std::size_t size = std::bit_ceil(std::max(bytes, kMinPinnedBytes));
    loan->memory.reset(take_block(size), [pool = shared_from_this(), size](void* block) {
      const std::lock_guard lock(pool->mutex_);
      pool->unused_.emplace(size, block);
    });
  }
  loan->bytes = {static_cast<std::byte*>(loan->memory.get()), bytes};
  return {loan, &loan->bytes};
}

void* StagingPool::take_block(std::size_t bytes) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto fitting = unused_.find(bytes); fitting != unused_.end()) return unused_.extract(fitting).mapped();
  }
  const CudaContext::Current current(*context_);
  void* block = nullptr;
  context_->check(context_->cuda.cuMemHostAlloc(&block, bytes, 0), fmt::format("pin {} bytes of host memory", bytes));
  return block;
}

}  // namespace hvd::detail
