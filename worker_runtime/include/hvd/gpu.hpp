// Values that libhvd keeps in the memory of an NVIDIA GPU.
#pragma once

#include <hvd/buffer.hpp>
#include <hvd/host_result.hpp>

#include <memory>

namespace hvd {

class Session;

namespace detail {

class Gpu;
class GpuBlock;
class RankGpu;

class HVD_API GpuStorage {
 public:
  GpuStorage();
  GpuStorage(Session& session, std::span<const std::byte> values, void* stream);
  GpuStorage(RankGpu& gpu, std::size_t bytes);
  GpuStorage(GpuStorage&& other) noexcept;
  GpuStorage& operator=(GpuStorage&& other) noexcept;
  ~GpuStorage();

  std::span<std::byte> bytes() const;
  void* stream() const;
  /// It is then freed after that stream's work.
  void set_stream(void* stream);
  void copy_to(void* host) const;

 private:
  std::unique_ptr<GpuBlock> block_;
};

template <class T>
class GpuResult;

}  // namespace detail

/// Owns values on this rank's GPU. They are freed in the order of its stream, which must outlive it.
template <Element T>
class GpuVector {
 public:
  GpuVector() = default;
  /// A copy of `values`, ready for any stream. Throws Error if the GPU cannot be used, or has no room.
  GpuVector(Session& session, std::span<const T> values, GpuStream stream = {})
      : storage_(session, std::as_bytes(values), stream.handle()) {}

  T* data() { return reinterpret_cast<T*>(storage_.bytes().data()); }
  const T* data() const { return reinterpret_cast<const T*>(storage_.bytes().data()); }
  std::size_t size() const { return storage_.bytes().size() / sizeof(T); }
  GpuSpan<T> span() { return {data(), size(), storage_.stream()}; }
  GpuSpan<const T> span() const { return {data(), size(), storage_.stream()}; }

  /// Waits for its stream.
  std::vector<T> to_host() const {
    detail::HostResult<T> host;
    storage_.copy_to(host.allocate(size()));
    return host.take();
  }

 private:
  friend class detail::GpuResult<T>;

  detail::GpuStorage storage_;
};

/// As Received, on the GPU.
template <Element T>
struct GpuReceived {
  GpuVector<T> values;
  std::vector<std::size_t> splits;
};

namespace detail {

/// As HostResult, on the GPU.
template <class T>
class GpuResult {
 public:
  using Values = GpuVector<T>;
  using WithSplits = GpuReceived<T>;

  GpuResult(RankGpu* gpu, GpuStream stream) : gpu_(gpu), stream_(stream) {}

  void* allocate(std::size_t count) {
    values_.storage_ = GpuStorage(*gpu_, count * sizeof(T));
    return values_.data();
  }

  /// Only now does it go to the caller's stream: a result that nobody takes may outlive that.
  Values take() {
    values_.storage_.set_stream(stream_.handle());
    return std::move(values_);
  }

 private:
  RankGpu* gpu_;
  GpuStream stream_;
  Values values_;
};

}  // namespace detail
}  // namespace hvd
