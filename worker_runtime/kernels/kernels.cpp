#include "worker_runtime/kernels/kernels.hpp"

#include <limits>
#include <type_traits>

#include "worker_runtime/kernels/half.hpp"
#include "worker_runtime/kernels/scaling.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker_runtime/kernels/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hvd::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Two passes over so many values find them in the first-level cache.
constexpr std::size_t kBlock = 512;

template <Op Operation, class D>
hn::Vec<D> combine(D d, hn::Vec<D> a, hn::Vec<D> b) {
  const auto nan = hn::Set(d, std::numeric_limits<hn::TFromD<D>>::quiet_NaN());
  if constexpr (Operation == Op::sum || Operation == Op::product) {
    const auto result = Operation == Op::sum ? hn::Add(a, b) : hn::Mul(a, b);
    return hn::IfThenElse(hn::Eq(result, result), result, nan);
  } else {
    const auto of_equals = Operation == Op::min ? hn::Or(a, b) : hn::And(a, b);
    const auto of_others = hn::IfThenElse(Operation == Op::min ? hn::Lt(a, b) : hn::Gt(a, b), a, b);
    return hn::IfThenElse(hn::And(hn::Eq(a, a), hn::Eq(b, b)), hn::IfThenElse(hn::Eq(a, b), of_equals, of_others), nan);
  }
}

template <class T, Op Operation>
void reduce_floats(T* out, const T* a, const T* b, std::size_t count) {
  const hn::ScalableTag<T> wide;
  const hn::CappedTag<T, 1> single;
  std::size_t i = 0;
  const std::size_t whole = count - count % hn::Lanes(wide);
  HWY_UNROLL(4)
  for (; i < whole; i += hn::Lanes(wide)) {
    hn::StoreU(combine<Operation>(wide, hn::LoadU(wide, a + i), hn::LoadU(wide, b + i)), wide, out + i);
  }
  for (; i < count; ++i) {
    hn::StoreU(combine<Operation>(single, hn::LoadU(single, a + i), hn::LoadU(single, b + i)), single, out + i);
  }
}

/// Plain loops, which the compiler vectorises for each target: Highway 1.0 cannot multiply every width.
template <class T, Op Operation>
void reduce_integers(T* out, const T* a, const T* b, std::size_t count) {
  using Wrapping = std::common_type_t<std::make_unsigned_t<T>, unsigned>;
  for (std::size_t i = 0; i < count; ++i) {
    if constexpr (Operation == Op::sum)
      out[i] = static_cast<T>(static_cast<Wrapping>(a[i]) + static_cast<Wrapping>(b[i]));
    if constexpr (Operation == Op::product)
      out[i] = static_cast<T>(static_cast<Wrapping>(a[i]) * static_cast<Wrapping>(b[i]));
    if constexpr (Operation == Op::min) out[i] = a[i] < b[i] ? a[i] : b[i];
    if constexpr (Operation == Op::max) out[i] = a[i] > b[i] ? a[i] : b[i];
  }
}

// Highway's emulation of float16, on targets without the instructions, mishandles infinities.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
constexpr bool kNativeFloat16 = true;
#else
constexpr bool kNativeFloat16 = false;
#endif

void widen(float* out, const std::uint16_t* in, std::size_t count, DType type) {
  std::size_t i = 0;
  if (type == DType::bfloat16) {
    for (; i < count; ++i) out[i] = from_bfloat16(in[i]);
  }
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
  for (; kNativeFloat16 && i + hn::Lanes(wide) <= count; i += hn::Lanes(wide)) {
    hn::StoreU(hn::PromoteTo(wide, hn::LoadU(narrow, reinterpret_cast<const hwy::float16_t*>(in + i))), wide, out + i);
  }
  for (; i < count; ++i) out[i] = from_float16(in[i]);
}

void round_to_halves(std::uint16_t* out, const float* in, std::size_t count, DType type) {
  std::size_t i = 0;
  if (type == DType::bfloat16) {
    for (; i < count; ++i) out[i] = to_bfloat16(in[i]);
  }
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
  for (; kNativeFloat16 && i + hn::Lanes(wide) <= count; i += hn::Lanes(wide)) {
    hn::StoreU(hn::DemoteTo(narrow, hn::LoadU(wide, in + i)), narrow, reinterpret_cast<hwy::float16_t*>(out + i));
  }
  for (; i < count; ++i) out[i] = to_float16(in[i]);
}

template <class T, Op Operation>
void reduce(void* out, const void* a, const void* b, std::size_t count) {
  if constexpr (std::is_floating_point_v<T>) {
    reduce_floats<T, Operation>(static_cast<T*>(out), static_cast<const T*>(a), static_cast<const T*>(b), count);
  } else if constexpr (std::is_same_v<T, bool>) {
    constexpr bool kAny = Operation == Op::sum || Operation == Op::max;
    reduce<std::uint8_t, kAny ? Op::max : Op::min>(out, a, b, count);
  } else if constexpr (std::is_integral_v<T>) {
    reduce_integers<T, Operation>(static_cast<T*>(out), static_cast<const T*>(a), static_cast<const T*>(b), count);
  } else {
    std::array<float, kBlock> left;
    std::array<float, kBlock> right;
    for (std::size_t first = 0; first < count; first += kBlock) {
      const std::size_t block = std::min(kBlock, count - first);
      widen(left.data(), static_cast<const std::uint16_t*>(a) + first, block, dtype_of<T>());
      widen(right.data(), static_cast<const std::uint16_t*>(b) + first, block, dtype_of<T>());
      reduce_floats<float, Operation>(left.data(), left.data(), right.data(), block);
      round_to_halves(static_cast<std::uint16_t*>(out) + first, left.data(), block, dtype_of<T>());
    }
  }
}

template <class T, Op Operation>
void reduce_both(void* first, void* second, std::size_t count) {
  T* a = static_cast<T*>(first);
  T* b = static_cast<T*>(second);
  std::size_t i = 0;
  if constexpr (std::is_floating_point_v<T>) {
    const hn::ScalableTag<T> wide;
    for (; i + hn::Lanes(wide) <= count; i += hn::Lanes(wide)) {
      const auto result = combine<Operation>(wide, hn::LoadU(wide, a + i), hn::LoadU(wide, b + i));
      hn::StoreU(result, wide, b + i);
      hn::StoreU(result, wide, a + i);
    }
  }
  for (; i < count; i += kBlock) {
    const std::size_t block = std::min(kBlock, count - i);
    reduce<T, Operation>(a + i, a + i, b + i, block);
    std::copy_n(a + i, block, b + i);
  }
}

/// Without the sign. As integers these are in the order of the magnitudes, with the NaNs last.
template <class T>
hwy::MakeSigned<T> magnitude_bits(T value) {
  return std::bit_cast<hwy::MakeSigned<T>>(value) & std::numeric_limits<hwy::MakeSigned<T>>::max();
}

/// T is a float, a double or the bits of a 16-bit float.
template <class T>
bool are_magnitudes_below(const void* data, std::size_t count, const void* limit) {
  const T* values = static_cast<const T*>(data);
  hwy::MakeSigned<T> largest = 0;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < count; ++i) largest = std::max(largest, magnitude_bits(values[i]));
  return largest < magnitude_bits(*static_cast<const T*>(limit));
}

template <class T>
MagnitudeRange magnitudes_of(const T* values, std::size_t count) {
  using Bits = hwy::MakeUnsigned<T>;
  constexpr auto kInfinity = std::bit_cast<Bits>(std::numeric_limits<T>::infinity());
  // Less one, a zero wraps round to the largest number.
  Bits smallest_less_one = kInfinity - 1;
  Bits largest = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto bits = static_cast<Bits>(magnitude_bits(values[i]));
    smallest_less_one = std::min<Bits>(smallest_less_one, bits - 1);
    largest = std::max(largest, bits);
  }
  return {std::bit_cast<T>(smallest_less_one + 1), std::bit_cast<T>(std::min(largest, kInfinity))};
}

/// Returns whether every result is finite.
template <class T, class Change>
bool change_floats(T* values, std::size_t count, Change change) {
  hwy::MakeSigned<T> largest = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const T result = change(values[i]);
    values[i] = result;
    largest = std::max(largest, magnitude_bits(result));
  }
  return largest < magnitude_bits(std::numeric_limits<T>::infinity());
}

/// Multiplying is faster than dividing. It is as exact for a power of two, and for a float if it is done in a double.
template <class T>
bool scale_floats(T* values, std::size_t count, double factor, int divisor) {
  if (factor == 1 && std::has_single_bit(static_cast<unsigned>(divisor))) {
    const T reciprocal = 1 / static_cast<T>(divisor);
    return change_floats(values, count, [=](T value) { return value * reciprocal; });
  }
  if (factor == 1 && std::is_same_v<T, double>)
    return change_floats(values, count, [=](T value) { return divided(value, divisor); });
  return change_floats(values, count, [=](T value) { return multiplied(value, factor, divisor); });
}

template <class T>
std::size_t average_floats(Bytes out, std::byte* copy, std::span<const ConstBytes> rows, double factor) {
  const auto row = [rows](std::size_t index) { return reinterpret_cast<const T*>(rows[index].data()); };
  T* const first_out = reinterpret_cast<T*>(out.data());
  T* const second_out = copy != nullptr ? reinterpret_cast<T*>(copy) : first_out;
  const std::size_t count = out.size() / sizeof(T);
  std::size_t done = 0;
  if (factor == 1 && rows.size() == 2) {
    const hn::ScalableTag<T> wide;
    const std::size_t lanes = hn::Lanes(wide);
    const T* const a = row(0);
    const T* const b = row(1);
    const auto average_at = [&](std::size_t i) {
      return hn::Mul(hn::Add(hn::LoadU(wide, a + i), hn::LoadU(wide, b + i)), hn::Set(wide, T{0.5}));
    };
    for (; done + 2 * lanes <= count; done += 2 * lanes) {
      const auto low = average_at(done);
      const auto high = average_at(done + lanes);
      if (!hn::AllTrue(wide, hn::IsFinite(hn::Add(low, high)))) break;
      for (T* const to : {second_out + done, first_out + done}) {
        hn::StoreU(low, wide, to);
        hn::StoreU(high, wide, to + lanes);
      }
    }
  }
  std::array<T, kBlock> sums;
  while (done < count) {
    const std::size_t block = std::min(kBlock, count - done);
    for (std::size_t next = 1; next < rows.size(); ++next)
      reduce_floats<T, Op::sum>(sums.data(), next == 1 ? row(0) + done : sums.data(), row(next) + done, block);
    if (!scale_floats(sums.data(), block, factor, static_cast<int>(rows.size()))) break;
    std::copy_n(sums.data(), block, first_out + done);
    if (copy != nullptr) std::copy_n(sums.data(), block, second_out + done);
    done += block;
  }
  return done * sizeof(T);
}

template <class T>
void scale_values(void* data, std::size_t count, double factor, int divisor) {
  if constexpr (std::is_floating_point_v<T>) {
    scale_floats(static_cast<T*>(data), count, factor, divisor);
  } else if constexpr (std::is_integral_v<T>) {
    T* values = static_cast<T*>(data);
    if (factor == 1) {
      for (std::size_t i = 0; i < count; ++i) values[i] = divided(values[i], divisor);
    } else {
      for (std::size_t i = 0; i < count; ++i) values[i] = multiplied(values[i], factor, divisor);
    }
  } else {
    std::array<float, kBlock> wide;
    for (std::size_t first = 0; first < count; first += kBlock) {
      const std::size_t block = std::min(kBlock, count - first);
      widen(wide.data(), static_cast<std::uint16_t*>(data) + first, block, dtype_of<T>());
      scale_values<float>(wide.data(), block, factor, divisor);
      round_to_halves(static_cast<std::uint16_t*>(data) + first, wide.data(), block, dtype_of<T>());
    }
  }
}

struct TypeKernels {
  std::array<ReduceKernel, kReduceOps> reduce;
  std::array<PairKernel, kReduceOps> reduce_both;
  void (*scale)(void*, std::size_t, double, int);
};

template <class... Types>
constexpr std::array<TypeKernels, kDTypes> kernel_table() {
  std::array<TypeKernels, kDTypes> table{};
  ((table[static_cast<std::size_t>(dtype_of<Types>())] =
        {{reduce<Types, Op::sum>, reduce<Types, Op::min>, reduce<Types, Op::max>, reduce<Types, Op::product>},
         {reduce_both<Types, Op::sum>, reduce_both<Types, Op::min>, reduce_both<Types, Op::max>,
          reduce_both<Types, Op::product>},
         scale_values<std::conditional_t<std::is_same_v<Types, bool>, std::uint8_t, Types>>}),
   ...);
  return table;
}

const TypeKernels& kernels_of(DType type) {
  static constexpr auto kTable =
      kernel_table<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t, std::uint32_t, std::int64_t,
                   std::uint64_t, bool, Float16, BFloat16, float, double>();
  return kTable.at(static_cast<std::size_t>(type));
}

}  // namespace

ReduceKernel find_reduce_kernel(DType type, Op op) { return kernels_of(type).reduce.at(reduce_index(op)); }

PairKernel find_pair_kernel(DType type, Op op) { return kernels_of(type).reduce_both.at(reduce_index(op)); }

/// Returns how many it has done: all but less than a vector's worth.
std::size_t shift_vectors(std::uint8_t* out, std::uint8_t* box, const std::uint8_t* in, std::size_t count) {
  const hn::ScalableTag<std::uint8_t> wide;
  std::size_t i = 0;
  for (; i + hn::Lanes(wide) <= count; i += hn::Lanes(wide)) {
    const auto held = hn::LoadU(wide, box + i);
    hn::StoreU(hn::LoadU(wide, in + i), wide, box + i);
    hn::StoreU(held, wide, out + i);
  }
  return i;
}

void scale_buffer(void* values, std::size_t count, DType type, double factor, int divisor) {
  kernels_of(type).scale(values, count, factor, divisor);
}

bool scale_and_check_buffer(void* values, std::size_t count, DType type, double factor, int divisor) {
  if (type == DType::float32) return scale_floats(static_cast<float*>(values), count, factor, divisor);
  return scale_floats(static_cast<double*>(values), count, factor, divisor);
}

std::size_t average_buffers(Bytes out, std::byte* copy, std::span<const ConstBytes> rows, DType type, double factor) {
  return (type == DType::float32 ? average_floats<float> : average_floats<double>)(out, copy, rows, factor);
}

bool is_buffer_below(const void* values, std::size_t count, DType type, double limit) {
  if (type == DType::float64) return are_magnitudes_below<double>(values, count, &limit);
  const auto as_float = static_cast<float>(limit);
  if (type == DType::float32) return are_magnitudes_below<float>(values, count, &as_float);
  const std::uint16_t as_half = type == DType::float16 ? to_float16(as_float) : to_bfloat16(as_float);
  return are_magnitudes_below<std::uint16_t>(values, count, &as_half);
}

MagnitudeRange measure_buffer(const void* values, std::size_t count, DType type) {
  if (type == DType::float32) return magnitudes_of(static_cast<const float*>(values), count);
  return magnitudes_of(static_cast<const double*>(values), count);
}

void convert_buffer(void* to, DType to_type, const void* from, DType from_type, std::size_t count) {
  if (from_type == DType::float32 && to_type == DType::float64) {
    std::copy_n(static_cast<const float*>(from), count, static_cast<double*>(to));
    return;
  }
  if (from_type == DType::float64 && to_type == DType::float32) {
    std::copy_n(static_cast<const double*>(from), count, static_cast<float*>(to));
    return;
  }
  auto* halves_out = static_cast<std::uint16_t*>(to);
  const auto* halves_in = static_cast<const std::uint16_t*>(from);
  if (from_type == DType::float32) return round_to_halves(halves_out, static_cast<const float*>(from), count, to_type);
  if (to_type == DType::float32) return widen(static_cast<float*>(to), halves_in, count, from_type);
  std::array<float, kBlock> between;
  for (std::size_t first = 0; first < count; first += kBlock) {
    const std::size_t block = std::min(kBlock, count - first);
    if (from_type == DType::float64) {
      for (std::size_t i = 0; i < block; ++i)
        between[i] = static_cast<float>(static_cast<const double*>(from)[first + i]);
      round_to_halves(halves_out + first, between.data(), block, to_type);
    } else {
      widen(between.data(), halves_in + first, block, from_type);
      std::copy_n(between.begin(), block, static_cast<double*>(to) + first);
    }
  }
}

}  // namespace hvd::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hvd::detail {

HWY_EXPORT(find_reduce_kernel);
HWY_EXPORT(find_pair_kernel);
HWY_EXPORT(shift_vectors);
HWY_EXPORT(scale_buffer);
HWY_EXPORT(scale_and_check_buffer);
HWY_EXPORT(average_buffers);
HWY_EXPORT(is_buffer_below);
HWY_EXPORT(measure_buffer);
HWY_EXPORT(convert_buffer);

ReduceKernel reduce_kernel(DType type, Op op) { return HWY_DYNAMIC_DISPATCH(find_reduce_kernel)(type, op); }

PairKernel pair_kernel(DType type, Op op) { return HWY_DYNAMIC_DISPATCH(find_pair_kernel)(type, op); }

void shift_through(Bytes out, Bytes box, ConstBytes in) {
  const std::size_t done = HWY_DYNAMIC_DISPATCH(shift_vectors)(
      reinterpret_cast<std::uint8_t*>(out.data()), reinterpret_cast<std::uint8_t*>(box.data()),
      reinterpret_cast<const std::uint8_t*>(in.data()), std::min(out.size(), in.size()));
  copy_bytes(out.subspan(done), box.subspan(done, out.size() - done));
  copy_bytes(box.subspan(done), in.subspan(done));
}

void scale(Bytes values, DType type, double factor, int divisor) {
  if (factor == 1 && divisor == 1) return;
  HWY_DYNAMIC_DISPATCH(scale_buffer)(values.data(), values.size() / size_of(type), type, factor, divisor);
}

bool scale_and_check(Bytes values, DType type, double factor, int divisor) {
  return HWY_DYNAMIC_DISPATCH(scale_and_check_buffer)(values.data(), values.size() / size_of(type), type, factor,
                                                      divisor);
}

std::size_t average_while_finite(Bytes out, std::byte* copy, std::span<const ConstBytes> rows, DType type,
                                 double factor) {
  return HWY_DYNAMIC_DISPATCH(average_buffers)(out, copy, rows, type, factor);
}

bool are_all_below(ConstBytes values, DType type, double limit) {
  return HWY_DYNAMIC_DISPATCH(is_buffer_below)(values.data(), values.size() / size_of(type), type, limit);
}

MagnitudeRange magnitude_range(ConstBytes values, DType type) {
  return HWY_DYNAMIC_DISPATCH(measure_buffer)(values.data(), values.size() / size_of(type), type);
}

void convert(Bytes to, DType to_type, ConstBytes from, DType from_type) {
  if (to_type == from_type) return copy_bytes(to, from);
  HWY_DYNAMIC_DISPATCH(convert_buffer)(to.data(), to_type, from.data(), from_type, from.size() / size_of(from_type));
}

}  // namespace hvd::detail
#endif
