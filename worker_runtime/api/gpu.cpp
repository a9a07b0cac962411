#include <hvd/gpu.hpp>

#include "worker_runtime/api/session_state.hpp"

namespace hvd::detail {

GpuStorage::GpuStorage() = default;
GpuStorage::GpuStorage(std::unique_ptr<GpuBlock> block) : block_(std::move(block)) {}
GpuStorage::GpuStorage(GpuStorage&& other) noexcept = default;
GpuStorage& GpuStorage::operator=(GpuStorage&& other) noexcept = default;
GpuStorage::~GpuStorage() = default;

GpuStorage::GpuStorage(Session& session, ConstBytes values, void* stream)
    : block_(std::make_unique<GpuBlock>(SessionState::of(session).membership->gpu().get(), values.size())) {
  block_->gpu().copy(block_->stream(), block_->bytes(), values);
  block_->hand_to(stream);
}

Bytes GpuStorage::bytes() const { return block_ ? block_->bytes() : Bytes(); }
void* GpuStorage::stream() const { return block_ ? block_->stream() : nullptr; }

void GpuStorage::copy_to(Bytes host) const {
  if (block_) block_->gpu().copy(block_->stream(), host, block_->bytes());
}

GpuSink::GpuSink(void* stream) : stream_(stream) {}
GpuSink::~GpuSink() = default;

Bytes GpuSink::allocate(std::size_t bytes) { return (block_ = std::make_unique<GpuBlock>(gpu, bytes))->bytes(); }

/// Only now does it go to the caller's stream: a result that nobody takes may outlive that.
GpuStorage GpuSink::take() {
  block_->hand_to(stream_);
  return GpuStorage(std::move(block_));
}

}  // namespace hvd::detail
