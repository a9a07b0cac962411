#include "worker_runtime/kernels/wire_format.hpp"

#include <cmath>

#include "worker_runtime/kernels/half.hpp"
#include "worker_runtime/kernels/kernels.hpp"
#include "worker_runtime/kernels/wide_sums.hpp"

namespace hvd::detail {
namespace {

/// So many values stay in the first-level cache between two passes.
constexpr std::size_t kValuesPerPass = 2048;

/// Calls `visit` with a 1 of that type. A bool counts as a byte, and a 16-bit float as its bits.
template <class Visit>
void with_one(DType type, const Visit& visit) {
  // clang-format off
  switch (type) {
    case DType::int8: return visit(std::int8_t{1});
    case DType::boolean:
    case DType::uint8: return visit(std::uint8_t{1});
    case DType::int16: return visit(std::int16_t{1});
    case DType::uint16: return visit(std::uint16_t{1});
    case DType::int32: return visit(std::int32_t{1});
    case DType::uint32: return visit(std::uint32_t{1});
    case DType::int64: return visit(std::int64_t{1});
    case DType::uint64: return visit(std::uint64_t{1});
    case DType::float16: return visit(to_float16(1));
    case DType::bfloat16: return visit(to_bfloat16(1));
    case DType::float32: return visit(1.0F);
    case DType::float64: return visit(1.0);
  }
  // clang-format on
}

template <class T, class Byte>
auto values_in(std::span<Byte> bytes) {
  using Value = std::conditional_t<std::is_const_v<Byte>, const T, T>;
  return std::span(reinterpret_cast<Value*>(bytes.data()), bytes.size() / sizeof(T));
}

template <class To, class From, class Change>
void transform_values(Bytes to, ConstBytes from, const Change& change) {
  std::ranges::transform(values_in<From>(from), values_in<To>(to).begin(), change);
}

void pack_integers(Bytes to, ConstBytes values, DType type, double factor) {
  with_one(type, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>)
      transform_values<IntegerSum<T>, T>(to, values, [=](T value) { return widened_integer(value, factor); });
  });
}

void unpack_integers(Bytes values, DType type, ConstBytes from, double factor, int divisor) {
  with_one(type, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      transform_values<T, IntegerSum<T>>(values, from,
                                         [=](auto sum) { return narrowed_integer<T>(sum, factor, divisor); });
    }
  });
}

void pack_block(Bytes to, WireFormat wire, ConstBytes values, DType type, double factor) {
  std::array<double, kValuesPerPass> room;
  const Bytes between = std::as_writable_bytes(std::span(room));
  if (wire.is_split) {
    const Bytes doubles = between.first(to.size() / 2);
    convert(doubles, DType::float64, values, type);
    transform_values<Split<double>, double>(to, doubles, [=](double value) { return widened_double(value * factor); });
  } else if (wire.compresses(type)) {
    copy_bytes(between, values);
    scale(between.first(values.size()), type, factor);
    convert(to, wire.type, between.first(values.size()), type);
  } else {
    convert(to, wire.type, values, type);
    scale(to, wire.type, factor);
  }
}

void unpack_block(Bytes values, DType type, Bytes from, WireFormat wire, double factor, int divisor) {
  if (wire.is_split) {
    std::array<double, kValuesPerPass> room;
    const Bytes doubles = std::as_writable_bytes(std::span(room)).first(from.size() / 2);
    transform_values<double, Split<double>>(doubles, from,
                                            [=](auto sum) { return narrowed_double(sum, factor, divisor); });
    convert(values, type, doubles, DType::float64);
  } else if (wire.compresses(type)) {
    convert(values, type, from, wire.type);
    scale(values, type, factor, divisor);
  } else {
    scale(from, wire.type, factor, divisor);
    convert(values, type, from, wire.type);
  }
}

}  // namespace

void pack(Bytes to, WireFormat wire, ConstBytes values, DType type, double factor) {
  if (!is_floating(type) && !wire.is_plain(type)) return pack_integers(to, values, type, factor);
  if (factor == 1 && !wire.is_split) return convert(to, wire.type, values, type);
  in_chunks(values, kValuesPerPass * size_of(type), [&](ConstBytes block) {
    const Bytes place = take_front(to, block.size() / size_of(type) * wire.width());
    pack_block(place, wire, block, type, factor);
  });
}

void unpack(Bytes values, DType type, Bytes from, WireFormat wire, double factor, int divisor) {
  if (!is_floating(type) && !wire.is_plain(type)) return unpack_integers(values, type, from, factor, divisor);
  if (factor == 1 && divisor == 1 && !wire.is_split) return convert(values, type, from, wire.type);
  in_chunks(values, kValuesPerPass * size_of(type), [&](Bytes block) {
    const Bytes place = take_front(from, block.size() / size_of(type) * wire.width());
    unpack_block(block, type, place, wire, factor, divisor);
  });
}

void average_rows(Bytes result, DType type, std::span<const ConstBytes> rows, DType row_type, double factor) {
  const std::size_t count = result.size() / size_of(type);
  std::vector<std::byte> sums(count * kSplitDoubles.width());
  std::vector<std::byte> addends(sums.size());
  for (const ConstBytes row : rows) {
    pack(addends, kSplitDoubles, row, row_type, 1);
    reduce_kernel(kSplitDoubles.type, Op::sum)(sums.data(), sums.data(), addends.data(), 2 * count);
  }
  unpack(result, type, sums, kSplitDoubles, factor, static_cast<int>(rows.size()));
}

double identity_of(DType type, Op op) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (op == Op::product) return 1;
  if (op == Op::min) return type == DType::boolean ? 1 : kInfinity;
  return op == Op::max ? -kInfinity : 0;
}

void fill_with_identity(Bytes to, DType type, Op op) {
  with_one(type, [&]<class T>(T identity) {
    scale(std::as_writable_bytes(std::span(&identity, 1)), type, identity_of(type, op));
    std::ranges::fill(values_in<T>(to), identity);
  });
}

void replace_non_finite(Bytes values, ConstBytes others, DType type) {
  with_one(type, [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      std::ranges::transform(values_in<T>(values), values_in<T>(others), values_in<T>(values).begin(),
                             [](T own, T other) { return std::isfinite(own) ? own : other; });
    }
  });
}

}  // namespace hvd::detail
