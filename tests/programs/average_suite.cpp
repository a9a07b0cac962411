#include "average_suite.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "expect.hpp"
#include "suite_memory.hpp"

namespace {

using hvd::Compression;
using hvd::Op;
/// Holds every 64-bit integer, and any sum of doubles.
using Exact = long double;

/// Enough floats for the ring, the torus and several chunks of shared memory.
constexpr std::size_t kMany = 600'001;
constexpr std::size_t kFew = 47;

struct Range {
  Exact lowest;
  Exact highest;
  Exact smallest;  ///< Above 0.
  Exact epsilon;   ///< 0 for integers.
};

template <class T>
Range range_of() {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_same_v<T, hvd::Float16>) {
    return {-65504, 65504, 0x1p-24, 0x1p-10};
  } else if constexpr (std::is_same_v<T, hvd::BFloat16>) {
    return {-0x1.fep127, 0x1.fep127, 0x1p-133, 0x1p-7};
  } else {
    return {Exact(Limits::lowest()), Exact(Limits::max()), Limits::is_integer ? 1 : Exact(Limits::denorm_min()),
            Exact(Limits::epsilon())};
  }
}

template <class T>
T stored(Exact value) {
  return static_cast<T>(static_cast<std::conditional_t<std::is_arithmetic_v<T>, Exact, float>>(value));
}

template <class T>
Exact loaded(T value) {
  return static_cast<std::conditional_t<std::is_arithmetic_v<T>, Exact, float>>(value);
}

template <class T>
class AverageCase {
 public:
  /// The inputs span `range`.
  AverageCase(hvd::Communicator& world, const Range& range, hvd::ReduceOptions options = {})
      : world_(world), range_(range), options_(std::move(options)) {}

  void alone(std::size_t count) const {
    SuiteBuffer<T> buffer(inputs(count));
    world_.allreduce(buffer.all(), options_);
    const std::vector<T> own = buffer.values();
    compare(own, 0, "alone");
    std::vector<T> first = own;
    world_.broadcast(std::span(first), 0);
    expect(std::memcmp(own.data(), first.data(), count * sizeof(T)) == 0, "an average's bits differ from rank 0's");
  }

  /// The first part has only small values, and is done before the second is found to overflow.
  void fused() const {
    SuiteBuffer<T> buffer(inputs(kFew));
    world_.grouped_allreduce({buffer.part(0, 3), buffer.part(3, kFew - 3)}, options_);
    compare(buffer.values(), 0, "fused");
  }

  void scattered() const {
    SuiteBuffer<T> buffer(inputs(kFew));
    const std::size_t rank = world_.rank();
    const std::size_t first = rank * (kFew / world_.size()) + std::min(rank, kFew % world_.size());
    std::array futures = {world_.reducescatter_async(buffer.all(), options_),
                          world_.reducescatter_async(buffer.all(), options_)};
    for (auto& future : futures) compare(fetched(future.get()), first, "scattered with another");
    compare(fetched(world_.reducescatter(buffer.all(), options_)), first, "scattered");
  }

  void in_every_way() const {
    alone(kFew);
    fused();
    scattered();
  }

  void beside_a_join() {
    first_rank_ = 1;
    if (world_.rank() >= first_rank_) {
      SuiteBuffer<T> buffer(inputs(kFew));
      world_.allreduce(buffer.all(), options_);
      compare(buffer.values(), 0, "beside a join");
      fused();
    }
    world_.join();
  }

 private:
  static constexpr std::size_t kPatterns = 11;

  T input(int rank, std::size_t index) const {
    const Exact step = range_.epsilon == 0 ? 1 : range_.highest * range_.epsilon;
    const std::array<Exact, kPatterns> patterns = {range_.smallest,
                                                   range_.smallest * (1 + rank % 3),
                                                   1 + range_.epsilon,
                                                   range_.highest,
                                                   range_.lowest,
                                                   range_.highest - step * rank,
                                                   range_.lowest + step * (rank % 2),
                                                   rank < 2 ? range_.highest : range_.lowest,
                                                   rank == 0 ? 1 : range_.highest * 0.75L,
                                                   range_.lowest < 0 ? -1.0L - rank % 2 : 0,
                                                   rank == 0 ? range_.smallest * 2 * world_.size() : 0};
    return stored<T>(patterns.at(index % kPatterns));
  }

  std::vector<T> inputs(std::size_t count) const {
    std::vector<T> values(count);
    for (std::size_t i = 0; i < count; ++i) values[i] = i < kPatterns ? input(world_.rank(), i) : values[i - kPatterns];
    return values;
  }

  bool is_right(T result, std::size_t index) const {
    using Sum = std::conditional_t<std::is_integral_v<T>, __int128_t, Exact>;
    Sum sum = 0;
    Exact largest = 0;
    for (int rank = first_rank_; rank < world_.size(); ++rank) {
      sum += static_cast<Sum>(loaded(input(rank, index)));
      largest = std::max(largest, std::abs(loaded(input(rank, index))));
    }
    const auto divisor = static_cast<int>(world_.size() / options_.prescale / options_.postscale);
    const Sum average = sum / divisor;
    if (std::is_integral_v<T>) return loaded(result) == static_cast<Exact>(average);
    // A 16-bit float is rounded once. Other sums are rounded for each rank.
    const Exact roundings = sizeof(T) == 2 ? 1.01L : world_.size();
    const Exact scale = sizeof(T) == 2 ? std::abs(static_cast<Exact>(average)) + largest * 0x1p-12L : largest;
    Exact allowed = std::max(roundings * scale * range_.epsilon, range_.smallest) / 2;
#ifdef SUITE_ON_GPU
    // NCCL sums floats and doubles that have been divided by a power of two, which rounds those near zero.
    if constexpr (std::is_floating_point_v<T>)
      allowed +=
          std::bit_ceil(static_cast<unsigned>(world_.size())) * 0.5L * Exact(std::numeric_limits<T>::denorm_min());
#endif
    return std::abs(loaded(result) - static_cast<Exact>(average)) <= allowed;
  }

  void compare(const std::vector<T>& results, std::size_t first, const std::string& way) const {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const bool repeats = i >= kPatterns && loaded(results[i]) == loaded(results[i - kPatterns]);
      if (repeats || is_right(results[i], first + i)) continue;
      expect(false, "an average " + way + " of type " + std::to_string(static_cast<int>(hvd::dtype_of<T>())) +
                        " with compression " + std::to_string(static_cast<int>(options_.compression)) + " at " +
                        std::to_string(first + i));
    }
  }

  hvd::Communicator& world_;
  Range range_;
  hvd::ReduceOptions options_;
  int first_rank_ = 0;  ///< Those before it have joined.
};

template <class T>
void check_type(hvd::Communicator& world) {
  const Range range = range_of<T>();
  AverageCase<T>(world, range).in_every_way();
  AverageCase<T>(world, range, {.postscale = 0.5}).fused();
  AverageCase<T>(world, range, {.postscale = 0.5}).alone(kFew);
}

template <class... Types>
void check_types(hvd::Communicator& world) {
  (check_type<Types>(world), ...);
}

template <class T, class Compressed>
void check_compression(hvd::Communicator& world, Compression compression) {
  Range range = range_of<Compressed>();
  AverageCase<T>(world, range, {.compression = compression}).in_every_way();
  range.highest = range_of<T>().highest;
  AverageCase<T>(world, range, {.compression = compression}).in_every_way();
}

/// Whatever their size, and whatever else is in the tensor or in its batch.
template <class T>
void check_compression_keeps_small_values(hvd::Communicator& world, Compression compression) {
  constexpr T kSmallest = std::numeric_limits<T>::min();
  const std::vector<std::vector<T>> tensors = {
      {1e-8, -3e-9}, {1e-30, 0}, {1, 1e-7}, {40'000, 1e-6}, {1e30, 1e-30}, {kSmallest / 8, kSmallest}, {1, kSmallest}};
  std::vector<SuiteBuffer<T>> buffers;
  std::vector<hvd::Buffer> group;
  buffers.reserve(tensors.size());
  group.reserve(tensors.size());
  for (const std::vector<T>& values : tensors) group.emplace_back(buffers.emplace_back(values).all());
  world.grouped_allreduce(group, {.compression = compression});
  const auto is_close = [&](T result, T input) { return std::abs(result - input) <= std::abs(input) / 32; };
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    expect(std::ranges::equal(buffers[i].values(), tensors[i], is_close),
           "small values, compressed: " + std::to_string(i));
    SuiteBuffer<T> repeated(std::vector<T>(world.size(), tensors[i].back()));
    const std::vector<T> part = fetched(world.reducescatter(repeated.all(), {.compression = compression}));
    expect(is_close(part.at(0), tensors[i].back()), "a small value, compressed and scattered");
  }
}

void check_non_finite_inputs(hvd::Communicator& world) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kHuge = 0x1.8p127F;
  const bool is_first = world.rank() == 0;
  SuiteBuffer<float> buffer(std::vector<float>{is_first ? -kInfinity : kHuge, is_first ? std::nanf("") : 1, kHuge, 5});
  world.allreduce(buffer.all());
  const std::vector<float> values = buffer.values();
  expect(values[0] == -kInfinity && std::isnan(values[1]) && values[2] == kHuge && values[3] == 5,
         "an average beside an infinity and a NaN");
}

/// The second attempt must not scale again what the first has scaled.
void check_prescale(hvd::Communicator& world) {
  for (const std::size_t parts : {1, 2}) {
    SuiteBuffer<float> buffer(std::vector<float>{0x1p126F, 3});
    std::vector<hvd::Buffer> group = {buffer.all(), buffer.part(0, 0)};
    group.resize(parts, group.front());
    world.grouped_allreduce(group, {.prescale = 2, .postscale = 0.25});
    expect(buffer.values() == std::vector<float>{0x1p125F, 1.5}, "a prescaled average");
  }
}

template <class T>
void check_other_ops_beside_a_join(hvd::Communicator& world) {
  for (const Op op : {Op::min, Op::max, Op::product}) {
    if (world.rank() == 0) break;
    const Exact value = op == Op::max ? -1 : 1;
    SuiteBuffer<T> buffer(std::vector<T>(3, stored<T>(value)));
    world.allreduce(buffer.all(), {.op = op});
    expect(loaded(buffer.values().back()) == value, "a joined rank has changed a min, a max or a product");
  }
  world.join();
}

}  // namespace

void check_averages(hvd::Communicator& world) {
  check_types<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t, std::uint32_t, std::int64_t,
              std::uint64_t, hvd::Float16, hvd::BFloat16, float, double>(world);
  AverageCase<float>(world, range_of<float>()).alone(kMany);
  AverageCase<std::int64_t>(world, range_of<std::int64_t>()).alone(kMany / 8);
  check_compression<float, hvd::Float16>(world, Compression::fp16);
  check_compression<double, hvd::BFloat16>(world, Compression::bf16);
  for (const Compression compression : {Compression::fp16, Compression::bf16}) {
    check_compression_keeps_small_values<float>(world, compression);
    check_compression_keeps_small_values<double>(world, compression);
  }
  check_non_finite_inputs(world);
  check_prescale(world);
  if (world.size() == 1) return;
  AverageCase<float>(world, range_of<float>()).beside_a_join();
  AverageCase<std::uint8_t>(world, range_of<std::uint8_t>()).beside_a_join();
  check_other_ops_beside_a_join<int>(world);
  check_other_ops_beside_a_join<hvd::Float16>(world);
}
