// The one kernel of libhvd, which packs, converts and scales. It is plain C++, so that it can be tested on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>

#include "worker_runtime/backends/gpu_transfer.hpp"
#include "worker_runtime/kernels/wide_sums.hpp"

namespace hvd::detail {

inline constexpr const char* kTransferKernelName = "hvd_transfer";

/// The kernel's argument. The grid's y picks a job.
struct TransferList {
  std::array<Transfer, 96> jobs{};
};
static_assert(sizeof(TransferList) <= 4096, "the limit for a kernel's arguments");

template <class To, class From>
__host__ __device__ To converted(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else {
    return static_cast<To>(static_cast<float>(value));
  }
}

/// One thread's part of a transfer.
struct TransferThread {
  Transfer job;
  std::uint64_t first;
  std::uint64_t stride;

  /// So aligned, they are loaded and stored with the widest instructions.
  template <class T, std::size_t Count>
  struct alignas(kTransferAlignment) Values {
    std::array<T, Count> at;
  };

  template <class From, class To, class Change>
  __host__ __device__ void transform(const Change& change) const {
    constexpr std::size_t kCount = kTransferAlignment / std::min(sizeof(From), sizeof(To));
    const auto addresses = reinterpret_cast<std::uintptr_t>(job.from) | reinterpret_cast<std::uintptr_t>(job.to);
    const std::uint64_t vectors = addresses % kTransferAlignment == 0 ? job.count / kCount : 0;
    for (std::uint64_t i = first; i < vectors; i += stride) {
      const Values<From, kCount> from = static_cast<const Values<From, kCount>*>(job.from)[i];
      Values<To, kCount> to;
      for (std::size_t lane = 0; lane < kCount; ++lane) to.at[lane] = change(from.at[lane]);
      static_cast<Values<To, kCount>*>(job.to)[i] = to;
    }
    for (std::uint64_t i = vectors * kCount + first; i < job.count; i += stride)
      static_cast<To*>(job.to)[i] = change(static_cast<const From*>(job.from)[i]);
  }

  template <class From, class To = From>
  __host__ __device__ void copy() const {
    using Value = std::conditional_t<(sizeof(From) > sizeof(To)), From, To>;
    using Number = std::conditional_t<std::is_arithmetic_v<Value>, Value, float>;
    const auto scale_by = [this](const auto& scaled) {
      this->transform<From, To>([&](From value) {
        return converted<To>(converted<Value>(scaled(converted<Number>(converted<Value>(value)))));
      });
    };
    if (job.factor != 1) return scale_by([this](Number value) { return multiplied(value, job.factor, job.divisor); });
    if (job.divisor != 1) return scale_by([this](Number value) { return divided(value, job.divisor); });
    transform<From, To>([](From value) { return converted<To>(value); });
  }

  template <class T>
  __host__ __device__ void widen() const {
    transform<T, IntegerSum<T>>([this](T value) { return widened_integer(value, job.factor); });
  }

  template <class T>
  __host__ __device__ void narrow() const {
    transform<IntegerSum<T>, T>(
        [this](IntegerSum<T> sum) { return narrowed_integer<T>(sum, job.factor, job.divisor); });
  }

  template <class T>
  __host__ __device__ void fill(T value) const {
    for (std::uint64_t i = first; i < job.count; i += stride) static_cast<T*>(job.to)[i] = value;
  }

  template <class T>
  __host__ __device__ void measure() const {
    std::uint64_t lowest = kExponentTableBytes;
    std::uint64_t highest = 0;
    for (std::uint64_t i = first; i < job.count; i += stride) {
      const double value = static_cast<const T*>(job.from)[i];
      if (value == 0) continue;
      const std::uint64_t exponent = (std::bit_cast<std::uint64_t>(value) >> 52) % kExponentTableBytes;
      lowest = std::min(lowest, exponent);
      highest = std::max(highest, exponent);
    }
    if (lowest > highest) return;
    static_cast<std::byte*>(job.to)[lowest] = std::byte{1};
    static_cast<std::byte*>(job.to)[highest] = std::byte{1};
  }

  template <class T>
  __host__ __device__ void run_on_integers() const {
    if (job.action == Transfer::Action::widen) return widen<T>();
    if (job.action == Transfer::Action::narrow) return narrow<T>();
    if (job.action == Transfer::Action::fill) return fill(saturated<T>(job.factor));
    copy<T>();
  }

  template <class T>
  __host__ __device__ void run_on_floats() const {
    if (job.action == Transfer::Action::fill) return fill(converted<T>(job.factor));
    if constexpr (std::is_arithmetic_v<T>) {
      if (job.action == Transfer::Action::measure) return measure<T>();
      if (job.to_type == DType::float16) return copy<T, __half>();
      if (job.to_type == DType::bfloat16) return copy<T, __nv_bfloat16>();
    } else {
      if (job.to_type == DType::float32) return copy<T, float>();
      if (job.to_type == DType::float64) return copy<T, double>();
    }
    copy<T>();
  }

  __host__ __device__ void run() const {
    // clang-format off
    switch (job.action == Transfer::Action::narrow ? job.to_type : job.from_type) {
      case DType::int8: return run_on_integers<std::int8_t>();
      case DType::boolean:
      case DType::uint8: return run_on_integers<std::uint8_t>();
      case DType::int16: return run_on_integers<std::int16_t>();
      case DType::uint16: return run_on_integers<std::uint16_t>();
      case DType::int32: return run_on_integers<std::int32_t>();
      case DType::uint32: return run_on_integers<std::uint32_t>();
      case DType::int64: return run_on_integers<std::int64_t>();
      case DType::uint64: return run_on_integers<std::uint64_t>();
      case DType::float16: return run_on_floats<__half>();
      case DType::bfloat16: return run_on_floats<__nv_bfloat16>();
      case DType::float32: return run_on_floats<float>();
      case DType::float64: return run_on_floats<double>();
    }
    // clang-format on
  }
};

}  // namespace hvd::detail
