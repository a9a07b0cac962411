#include "worker_runtime/kernels/kernels.hpp"

#include <hwy/highway.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "tests/unit/catch.hpp"
#include "worker_runtime/kernels/half.hpp"

namespace hvd::detail {
namespace {

template <class T>
std::vector<T> combined(Op op, std::vector<T> a, const std::vector<T>& b, DataType type = data_type<T>()) {
  reduce_kernel(type, op)(a.data(), a.data(), b.data(), a.size());
  return a;
}

template <class T>
std::vector<T> scaled(std::vector<T> values, double factor, int divisor) {
  scale(std::as_writable_bytes(std::span(values)), data_type<T>(), factor, divisor);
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
  for (const DataType type : {DataType::int8, DataType::bfloat16, DataType::float32, DataType::float64}) {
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
  for (const DataType type : {DataType::float16, DataType::bfloat16, DataType::int16}) {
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

}  // namespace
}  // namespace hvd::detail
