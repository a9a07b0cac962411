// Where the collective suite keeps its buffers: on the GPU if it is built with SUITE_ON_GPU, and else in host memory.
#pragma once

#include <hvd/hvd.hpp>
#include <valarray>

inline hvd::Session* suite_session = nullptr;

template <class T>
const std::vector<T>& fetched(const std::vector<T>& values) {
  return values;
}

template <class T>
std::vector<T> fetched(const hvd::GpuVector<T>& values) {
  return values.to_host();
}

template <class T>
class SuiteBuffer {
 public:
#ifdef SUITE_ON_GPU
  explicit SuiteBuffer(std::span<const T> values = {}) : values_(*suite_session, values) {}
  hvd::GpuSpan<T> part(std::size_t first, std::size_t count) { return {values_.data() + first, count, nullptr}; }
  std::vector<T> values() const { return values_.to_host(); }
#else
  explicit SuiteBuffer(std::span<const T> values = {}) : values_(values.size()) {
    std::copy(values.begin(), values.end(), begin(values_));
  }
  std::span<T> part(std::size_t first, std::size_t count) { return {begin(values_) + first, count}; }
  std::vector<T> values() const { return std::vector<T>(begin(values_), end(values_)); }
#endif
  auto all() { return part(0, values_.size()); }

 private:
#ifdef SUITE_ON_GPU
  hvd::GpuVector<T> values_;
#else
  std::valarray<T> values_;
#endif
};
