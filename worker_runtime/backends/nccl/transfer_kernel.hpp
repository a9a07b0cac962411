// The one kernel of libhvd, which packs, converts and scales. It is plain C++, so that it can be tested on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>

#include "worker_runtime/backends/gpu_transfer.hpp"
#include "worker_runtime/kernels/scaling.hpp"

namespace hvd::detail {

inline constexpr const char* kTransferKernelName = "hvd_transfer";

/// The kernel's argument. The grid's y picks one.
using TransferList = std::array<Transfer, 96>;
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

  template <class From, class To = From>
  __host__ __device__ void copy() const {
    using Value = std::conditional_t<(sizeof(From) > sizeof(To)), From, To>;
    using Number = std::conditional_t<std::is_arithmetic_v<Value>, Value, float>;
    const auto* from = static_cast<const From*>(job.from);
    auto* to = static_cast<To*>(job.to);
    for (std::uint64_t i = first; i < job.count; i += stride) {
      auto value = converted<Value>(from[i]);
      if (job.factor != 1) {
        value = converted<Value>(multiplied(converted<Number>(value), job.factor, job.divisor));
      } else if (job.divisor != 1) {
        value = converted<Value>(divided(converted<Number>(value), job.divisor));
      }
      to[i] = converted<To>(value);
    }
  }

  template <class Wide>
  __host__ __device__ void copy_wide() const {
    if (job.to_type == DataType::float16) return copy<Wide, __half>();
    if (job.to_type == DataType::bfloat16) return copy<Wide, __nv_bfloat16>();
    copy<Wide>();
  }

  template <class Narrow>
  __host__ __device__ void copy_narrow() const {
    if (job.to_type == DataType::float32) return copy<Narrow, float>();
    if (job.to_type == DataType::float64) return copy<Narrow, double>();
    copy<Narrow>();
  }

  __host__ __device__ void run() const {
    // clang-format off
    switch (job.from_type) {
      case DataType::int8: return copy<std::int8_t>();
      case DataType::boolean:
      case DataType::uint8: return copy<std::uint8_t>();
      case DataType::int16: return copy<std::int16_t>();
      case DataType::uint16: return copy<std::uint16_t>();
      case DataType::int32: return copy<std::int32_t>();
      case DataType::uint32: return copy<std::uint32_t>();
      case DataType::int64: return copy<std::int64_t>();
      case DataType::uint64: return copy<std::uint64_t>();
      case DataType::float16: return copy_narrow<__half>();
      case DataType::bfloat16: return copy_narrow<__nv_bfloat16>();
      case DataType::float32: return copy_wide<float>();
      case DataType::float64: return copy_wide<double>();
    }
    // clang-format on
  }
};

}  // namespace hvd::detail
