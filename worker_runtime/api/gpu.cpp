#include <hvd/gpu.hpp>

#include "worker_runtime/api/session_state.hpp"

namespace hvd::detail {
namespace {

/// CUDA cannot be used in a forked child.
void free_block(std::unique_ptr<GpuBlock> block) {
  if (block && !block->process().is_this_one()) leak(block);
}

}  // namespace

GpuStorage::GpuStorage() = default;
GpuStorage::GpuStorage(std::unique_ptr<GpuBlock> block) : block_(std::move(block)) {}
GpuStorage::GpuStorage(GpuStorage&& other) noexcept = default;
GpuStorage::~GpuStorage() { free_block(std::move(block_)); }

GpuStorage& GpuStorage::operator=(GpuStorage&& other) noexcept {
  std::unique_ptr<GpuBlock> incoming = std::move(other.block_);
  free_block(std::move(block_));
  block_ = std::move(incoming);
  return *this;
}

GpuStorage::GpuStorage(Session& session, ConstBytes values, void* stream)
    : block_(std::make_unique<GpuBlock>(SessionState::of(session).membership->gpu().get(), values.size())) {
  block_->gpu().copy(block_->stream(), block_->bytes(), values);
  block_->hand_to(stream);
}

Bytes GpuStorage::bytes() const { return block_ ? block_->bytes() : Bytes(); }
void* GpuStorage::stream() const { return block_ ? block_->stream() : nullptr; }

void GpuStorage::copy_to(Bytes host) const {
  if (!block_) return;
  block_->process().require("GPU memory");
  block_->gpu().copy(block_->stream(), host, block_->bytes());
}

GpuSink::GpuSink(void* stream) : stream_(stream) {}
GpuSink::~GpuSink() = default;

Bytes GpuSink::allocate(std::size_t bytes) {
  block_ = std::make_unique<GpuBlock>(gpu, bytes);
  return block_->bytes();
}

/// Only now does it go to the caller's stream: a result that nobody takes may outlive that.
GpuStorage GpuSink::take() {
  block_->hand_to(stream_);
  return GpuStorage(std::move(block_));
}

}  // namespace hvd::detail
