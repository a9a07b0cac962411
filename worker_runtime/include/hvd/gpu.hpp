// Buffers in the memory of an NVIDIA GPU.
#pragma once

#include <cstddef>
#include <hvd/export.hpp>
#include <hvd/handle.hpp>
#include <hvd/types.hpp>
#include <memory>
#include <span>
#include <vector>

namespace hvd {

class Session;

/// A cudaStream_t or a CUstream; by default, the legacy default stream.
class GpuStream {
 public:
  GpuStream(std::nullptr_t /*legacy*/ = nullptr) {}
  template <class Opaque, class = std::enable_if_t<std::is_class_v<Opaque> || std::is_void_v<Opaque>>>
  GpuStream(Opaque* stream) : handle_(stream) {}

  void* handle() const { return handle_; }

 private:
  void* handle_ = nullptr;
};

/// Values on this rank's GPU. An operation reads them once all that was in `stream` at the call has been done, and has
/// written its result when wait() returns. Later work in the stream does not wait for it.
template <InputElement T>
class GpuSpan {
 public:
  GpuSpan(T* data, std::size_t size, GpuStream stream) : data_(data), size_(size), stream_(stream) {}
  operator GpuSpan<const T>() const { return {data_, size_, stream_}; }

  T* data() const { return data_; }
  std::size_t size() const { return size_; }
  GpuStream stream() const { return stream_; }

 private:
  T* data_;
  std::size_t size_;
  GpuStream stream_;
};

namespace detail {

class Gpu;
class GpuBlock;
class GpuSink;

class HVD_API GpuStorage {
 public:
  GpuStorage();
  GpuStorage(Session& session, std::span<const std::byte> values, void* stream);
  explicit GpuStorage(std::unique_ptr<GpuBlock> block);
  GpuStorage(GpuStorage&& other) noexcept;
  GpuStorage& operator=(GpuStorage&& other) noexcept;
  ~GpuStorage();

  std::span<std::byte> bytes() const;
  void* stream() const;
  void copy_to(std::span<std::byte> host) const;

 private:
  std::unique_ptr<GpuBlock> block_;
};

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
    detail::VectorSink<T> host;
    storage_.copy_to(host.allocate(storage_.bytes().size()));
    std::vector<T> values;
    host.move_to(values);
    return values;
  }

 private:
  friend class detail::GpuSink;
  detail::GpuStorage storage_;
};

/// As Received, on the GPU.
template <Element T>
struct GpuReceived {
  GpuVector<T> values;
  std::vector<std::size_t> splits;
};

namespace detail {

class HVD_API GpuSink : public ResultSink {
 public:
  explicit GpuSink(void* stream);
  ~GpuSink() override;

  std::span<std::byte> allocate(std::size_t bytes) override;

  template <class T>
  void move_to(GpuVector<T>& result) {
    result.storage_ = take();
  }
  template <class T>
  void move_to(GpuReceived<T>& result) {
    move_to(result.values);
    result.splits = std::move(splits);
  }

  std::shared_ptr<Gpu> gpu;

 private:
  GpuStorage take();

  void* stream_;
  std::unique_ptr<GpuBlock> block_;
};

}  // namespace detail
}  // namespace hvd
