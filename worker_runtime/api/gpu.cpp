#include <hvd/gpu.hpp>

#include "worker_runtime/api/session_state.hpp"

namespace hvd::detail {
namespace {

/// CUDA cannot be used in a forked child.
void free_block(std::unique_ptr<GpuBlock> block) {
  if (block && !block->process().is_current()) leak(block);
}

}  // namespace

GpuStorage::GpuStorage() = default;
GpuStorage::GpuStorage(RankGpu& gpu, std::size_t bytes) : block_(std::make_unique<GpuBlock>(gpu.get(), bytes)) {}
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
  block_->set_stream(stream);
}

Bytes GpuStorage::bytes() const { return block_ ? block_->bytes() : Bytes(); }
void* GpuStorage::stream() const { return block_ ? block_->stream() : nullptr; }

void GpuStorage::set_stream(void* stream) {
  if (block_) block_->set_stream(stream);
}

void GpuStorage::copy_to(void* host) const {
  if (!block_) return;
  block_->process().require("GPU memory");
  block_->gpu().copy(block_->stream(), {static_cast<std::byte*>(host), bytes().size()}, bytes());
}

}  // namespace hvd::detail
