// The memory that an operation reads or writes. None of these types owns it.
#pragma once

#include <hvd/types.hpp>

#include <optional>

namespace hvd {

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
/// written its result when wait() returns. Later work in the stream waits for it only after Handle::wait_in_stream().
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

/// A contiguous tensor of any dtype, in host memory or on this rank's GPU. Its first dimension counts its rows: sizes
/// that may differ between ranks, and splits, are numbers of rows. A span has one value in each row.
struct Buffer {
  template <Element T, std::size_t Extent>
  Buffer(std::span<T, Extent> values) : data(values.data()), dtype(dtype_of<T>()), rows(values.size()) {}

  template <Element T>
  Buffer(GpuSpan<T> values) : data(values.data()), dtype(dtype_of<T>()), rows(values.size()), stream(values.stream()) {}

  /// An empty shape is a scalar, which counts as one row. With a stream, it is on the GPU, as a GpuSpan is.
  Buffer(void* address, DType type, const std::vector<std::size_t>& shape, std::optional<GpuStream> gpu_stream = {})
      : data(address),
        dtype(type),
        rows(shape.empty() ? 1 : shape.front()),
        row_shape(shape.begin() + (shape.empty() ? 0 : 1), shape.end()),
        stream(gpu_stream) {}

  void* data;
  DType dtype;
  std::size_t rows;
  std::vector<std::size_t> row_shape;  ///< The other dimensions.
  std::optional<GpuStream> stream;
};

}  // namespace hvd
