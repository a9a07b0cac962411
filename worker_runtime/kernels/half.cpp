#include "worker_runtime/kernels/half.hpp"

#include <Eigen/Core>

namespace hvd::detail {

std::uint16_t to_float16(float value) { return Eigen::numext::bit_cast<std::uint16_t>(Eigen::half(value)); }

float from_float16(std::uint16_t bits) { return static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(bits)); }

}  // namespace hvd::detail
