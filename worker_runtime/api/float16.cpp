#include <hvd/types.hpp>

#include "worker_runtime/kernels/half.hpp"

namespace hvd {

Float16::Float16(float value) : bits(detail::to_float16(value)) {}
Float16::operator float() const { return detail::from_float16(bits); }

BFloat16::BFloat16(float value) : bits(detail::to_bfloat16(value)) {}
BFloat16::operator float() const { return detail::from_bfloat16(bits); }

}  // namespace hvd
