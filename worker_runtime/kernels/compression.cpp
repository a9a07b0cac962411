#include "worker_runtime/kernels/compression.hpp"

#include <bit>
#include <cmath>

namespace hvd::detail {
namespace {

/// As ilogb() counts.
struct ExponentLimits {
  int min_subnormal;
  int min_normal;
  int max;
};

constexpr ExponentLimits kFloat16Limits{-24, -14, 15};
constexpr ExponentLimits kBFloat16Limits{-133, -126, 127};

int ceil_log2(std::size_t number) { return number <= 1 ? 0 : static_cast<int>(std::bit_width(number - 1)); }

/// By how many bits a result can exceed the largest input.
int growth_of(const CompressedReduction& reduction) {
  if (reduction.op == Op::min || reduction.op == Op::max) return 0;
  const int levels = ceil_log2(reduction.ranks);
  // Each level of Adasum at most triples the norm, which bounds every value.
  return reduction.op == Op::adasum ? 2 * levels + (ceil_log2(reduction.count) + 1) / 2 : levels;
}

}  // namespace

std::optional<int> choose_exponent(MagnitudeRange range, const CompressedReduction& reduction) {
  // A product does not scale with its factors.
  if (reduction.op == Op::product) return std::nullopt;
  if (range.largest == 0) return 0;
  const double smallest = range.smallest * std::abs(reduction.prescale);
  // A GPU reports only exponents, so the largest value can be nearly twice as large.
  const double bound = std::ldexp(std::abs(reduction.prescale), std::ilogb(range.largest));
  if (!std::isfinite(range.largest) || !std::isnormal(smallest) || !std::isnormal(bound)) return std::nullopt;

  const ExponentLimits limits = reduction.compression == Compression::fp16 ? kFloat16Limits : kBFloat16Limits;
  int bound_exponent = 0;
  const bool is_power_of_two = std::frexp(bound, &bound_exponent) == 0.5;
  const int exponent = limits.max - growth_of(reduction) - bound_exponent - (is_power_of_two ? 0 : 1);
  const int lowest_allowed = exponent >= 0 ? limits.min_subnormal : limits.min_normal;
  const bool factors_fit = std::isnormal(std::ldexp(reduction.prescale, exponent)) &&
                           std::isnormal(std::ldexp(reduction.postscale, -exponent) / reduction.ranks);
  return factors_fit && std::ilogb(smallest) + exponent >= lowest_allowed ? std::optional(exponent) : std::nullopt;
}

}  // namespace hvd::detail
