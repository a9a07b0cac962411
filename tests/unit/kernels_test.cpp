#include "worker_runtime/kernels/kernels.hpp"

#include <hwy/highway.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "tests/unit/catch.hpp"
#include "worker_runtime/kernels/compression.hpp"
#include "worker_runtime/kernels/half.hpp"
#include "worker_runtime/kernels/wire_format.hpp"

namespace hvd::detail {
namespace {

template <class T>
std::vector<T> combined(Op op, std::vector<T> a, const std::vector<T>& b, DType type = dtype_of<T>()) {
  reduce_kernel(type, op)(a.data(), a.data(), b.data(), a.size());
  return a;
}

template <class T>
std::vector<T> scaled(std::vector<T> values, double factor, int divisor) {
  scale(std::as_writable_bytes(std::span(values)), dtype_of<T>(), factor, divisor);
  return values;
}

TEST_CASE("kernels: 16-bit floats round to the nearest and ties to even") {
  CHECK(to_float16(2049) == to_float16(2048));
  CHECK(from_float16(to_float16(2051)) == 2052);
  CHECK(std::isinf(from_float16(to_float16(70000))));
  CHECK(from_bfloat16(to_bfloat16(257)) == 256);
  CHECK(from_bfloat16(to_bfloat16(259)) == 260);
  CHECK(std::isnan(from_bfloat16(to_bfloat16(std::bit_cast<float>(0x7f800001)))));
}

TEST_CASE("kernels: those for a pair of ranks do what the plain ones and a copy do") {
  std::mt19937 random(1);
  const auto noise = [&](std::size_t size) {
    std::vector<std::byte> bytes(size);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
    return bytes;
  };
  for (const DType type : {DType::int8, DType::bfloat16, DType::float32, DType::float64}) {
    for (const Op op : {Op::sum, Op::min, Op::max, Op::product}) {
      const std::size_t count = random() % 3000;
      auto a = noise(count * size_of(type));
      auto b = noise(a.size());
      auto expected = a;
      reduce_kernel(type, op)(expected.data(), a.data(), b.data(), count);
      pair_kernel(type, op)(a.data(), b.data(), count);
      CHECK((a == expected && b == expected));
    }
  }
  for (int trial = 0; trial < 100; ++trial) {
    auto out = noise(random() % 300);
    auto box = noise(300);
    const auto in = noise(random() % 300);
    auto expected = box;
    const std::vector taken(box.begin(), box.begin() + std::ssize(out));
    std::ranges::copy(in, expected.begin());
    shift_through(out, box, in);
    CHECK((out == taken && box == expected));
  }
}

TEST_CASE("kernels: the bits depend neither on the order nor on the instruction set") {
  std::vector<std::uint16_t> every(65536);
  std::iota(every.begin(), every.end(), 0);
  std::vector<std::uint16_t> others = every;
  for (std::size_t i = 0; i < others.size(); ++i)
    others[i] = static_cast<std::uint16_t>(i % 2 == 0 ? i ^ 0x8000 : i * 40503);
  for (const DType type : {DType::float16, DType::bfloat16, DType::int16}) {
    for (const Op op : {Op::sum, Op::min, Op::max, Op::product}) {
      const std::vector<std::uint16_t> best = combined(op, every, others, type);
      for (const auto target : hwy::SupportedAndGeneratedTargets()) {
        hwy::SetSupportedTargetsForTest(target);
        INFO(name_of(type) << " " << name_of(op) << " on " << hwy::TargetName(target));
        CHECK((combined(op, others, every, type) == best));
      }
      hwy::SetSupportedTargetsForTest(0);
    }
  }
}

TEST_CASE("kernels: signed zeros and NaN") {
  CHECK(std::signbit(combined<double>(Op::min, {0.0}, {-0.0})[0]));
  CHECK_FALSE(std::signbit(combined<double>(Op::max, {-0.0}, {0.0})[0]));
  CHECK(std::isnan(combined<float>(Op::max, {1}, {std::numeric_limits<float>::quiet_NaN()})[0]));
}

TEST_CASE("kernels: integers wrap when reduced and saturate when scaled") {
  CHECK(combined<std::int8_t>(Op::sum, std::vector<std::int8_t>(99, 100), std::vector<std::int8_t>(99, 100))[0] == -56);
  CHECK(scaled<int>({49, -7, 7}, 1, 49) == std::vector{1, 0, 0});
  CHECK(scaled<long>({(1L << 62) + 2}, 1, 2) == std::vector{(1L << 61) + 1});
  CHECK(scaled<std::int8_t>({100, -100, -3}, 1.5, 1) == std::vector<std::int8_t>{127, -128, -4});
  CHECK(scaled<std::uint8_t>({200}, 1, 300) == std::vector<std::uint8_t>{0});
}

TEST_CASE("kernels: scaling loses no bit of a 64-bit integer") {
  constexpr long kMax = std::numeric_limits<long>::max();
  CHECK(scaled<long>({kMax, -kMax}, 0.5, 1) == std::vector{kMax / 2, -kMax / 2});
  CHECK(scaled<long>({(1L << 60) + 1, kMax}, -3, 1) == std::vector{-(3L << 60) - 3, -kMax - 1});
  CHECK(scaled<long>({kMax, -kMax}, 1e300, 7) == std::vector{kMax, -kMax - 1});
  CHECK(scaled<long>({kMax}, 0, 1) == std::vector{0L});
  CHECK(scaled<unsigned long>({~0UL}, 3, 3) == std::vector{~0UL});
}

TEST_CASE("kernels: a float's quotient is rounded as a division rounds it") {
  std::mt19937 random(1);
  std::vector<float> values(2000);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = std::bit_cast<float>(static_cast<std::uint32_t>(i < 500 ? i : random() % 0x7f800000));
  for (int divisor = 2; divisor < 70; ++divisor) {
    std::vector<float> expected = values;
    for (float& value : expected) value /= static_cast<float>(divisor);
    CHECK((scaled(values, 1, divisor) == expected));
  }
}

TEST_CASE("kernels: a value that is not finite is found at any place") {
  for (const DType type : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    std::vector<std::byte> values(300 * size_of(type));
    for (std::size_t at = 0; at < values.size(); at += size_of(type)) {
      fill_with_identity(values, type, Op::product);
      REQUIRE(are_all_finite(values, type));
      fill_with_identity(std::span(values).subspan(at, size_of(type)), type, Op::max);
      REQUIRE_FALSE(are_all_finite(values, type));
      if (type >= DType::float32) REQUIRE_FALSE(scale_and_check(values, type, 1, 3));
    }
  }
}

TEST_CASE("wire: floats and doubles take no more room until they overflow") {
  for (const DType type : {DType::float32, DType::float64}) {
    CHECK(wire_for(type, Op::average, Compression::none).is_plain(type));
    const WireFormat compressed = wire_for(type, Op::average, Compression::fp16);
    CHECK(compressed.width() == 2);
    const WireFormat second = wider_wire(type, Op::average, {type}).value();
    CHECK_FALSE(wider_wire(type, Op::sum, {type}));
    CHECK_FALSE(wider_wire(type, Op::average, second));
  }
}

TEST_CASE("compression: the range of a tensor leaves out its zeros") {
  const auto range_of = [](const std::vector<float>& values) {
    const MagnitudeRange range = magnitude_range(std::as_bytes(std::span(values)), DType::float32);
    return std::pair(range.smallest, range.largest);
  };
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  CHECK(range_of({0, -3, -0.0F, 0x1p-149F, 2}) == std::pair(0x1p-149, 3.0));
  CHECK(range_of({0}) == std::pair(kInfinity, 0.0));
  CHECK(range_of({1, std::nanf("")}) == std::pair(1.0, kInfinity));
}

TEST_CASE("compression: values are scaled into the range, or else not compressed") {
  const auto exponent = [](double smallest, double largest, Op op = Op::average, double prescale = 1) {
    return choose_exponent({smallest, largest}, {Compression::fp16, op, 4, 100, prescale});
  };
  CHECK(exponent(1, 1.99) == 12);
  CHECK(exponent(1, 1.99, Op::max) == 14);
  CHECK(exponent(1, 1.99, Op::sum, 3) == 10);
  CHECK(exponent(0x1p-100, 0x1p-90) == 102);
  CHECK(exponent(0x1p-36, 1) == 12);
  CHECK_FALSE(exponent(0x1p-37, 1));
  // Scaled down, a value must keep all its bits.
  CHECK(exponent(0x1p-11, 40'000) == -3);
  CHECK_FALSE(exponent(0x1p-12, 40'000));
  CHECK_FALSE(exponent(1, std::numeric_limits<double>::infinity()));
  CHECK_FALSE(exponent(0x1p-1020, 0x1p-1020));
  CHECK_FALSE(exponent(1, 2, Op::product));
}

}  // namespace
}  // namespace hvd::detail
