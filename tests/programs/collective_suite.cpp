// The suite that every backend must pass: seeded random operations, submitted in a different order on each rank, and
// checked against a serial computation. Ends by printing the rank's place.
//
// usage: collective_suite [SEED]
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <hvd/hvd.hpp>
#include <limits>
#include <numeric>
#include <random>
#include <valarray>

#include "average_suite.hpp"
#include "call_suite.hpp"
#include "expect.hpp"
#include "suite_memory.hpp"

namespace {

using hvd::Op;
/// Waits for an operation and checks its result.
using Check = std::function<void()>;

enum class Collective { allreduce, grouped, broadcast, allgather, alltoall, reducescatter, barrier };

/// The same on every rank. All values are small integers, so that results are exact in every type and order.
struct Case {
  Collective collective;
  std::size_t type;
  std::size_t count;
  unsigned salt;
  hvd::ReduceOptions options;

  std::size_t count_of(int rank, int to = 0) const { return count * ((salt + rank * 5 + to * 3) % 4) / 3; }
};

template <class T>
class TypedCase {
 public:
  TypedCase(Case given, hvd::Communicator& world) : case_(std::move(given)), world_(world), size_(world.size()) {
    hvd::ReduceOptions& options = case_.options;
    if (kIsBool || options.op == Op::product) options.prescale = options.postscale = 1;
    if (kIsBool && options.op == Op::average) options.op = Op::sum;
    if (options.op == Op::average) options.postscale = 1;
  }

  /// The check shares this object, and so keeps the buffers alive.
  static Check start(const Case& given, hvd::Communicator& world) {
    const auto self = std::make_shared<TypedCase>(given, world);
    return [self, check = self->submit()] { check(); };
  }

 private:
  static constexpr bool kIsBool = std::is_same_v<T, bool>;
  using Through = std::conditional_t<std::is_same_v<T, double> || std::is_integral_v<T>, double, float>;

  double input(int rank, std::size_t index) const {
    const auto mixed = static_cast<int>((index * 7 + index / 11 + rank * 3 + case_.salt) % 4);
    if (kIsBool) return mixed % 3 != 0 ? 1 : 0;
    if (case_.options.op == Op::product) return rank < 4 ? 1 + mixed % 2 : 1;
    return std::is_unsigned_v<T> ? mixed : mixed - 2;
  }

  double reduced(std::size_t index) const {
    const hvd::ReduceOptions& options = case_.options;
    double result = options.prescale * input(0, index);
    for (int rank = 1; rank < size_; ++rank) {
      const double value = options.prescale * input(rank, index);
      if (options.op == Op::sum || options.op == Op::average) result += value;
      if (options.op == Op::min) result = std::min(result, value);
      if (options.op == Op::max) result = std::max(result, value);
      if (options.op == Op::product) result *= value;
    }
    return options.postscale * result / (options.op == Op::average ? size_ : 1);
  }

  auto fill(std::size_t count) {
    std::valarray<T> values(count);
    for (std::size_t i = 0; i < count; ++i) values[i] = T(static_cast<Through>(input(world_.rank(), i)));
    return (data_ = SuiteBuffer<T>({begin(values), count})).all();
  }

  template <class Values>
  void compare(const Values& values, std::size_t first, std::size_t count,
               const std::function<double(std::size_t)>& expected) const {
    bool right = values.size() >= first + count;
    for (std::size_t i = 0; right && i < count; ++i) {
      right = static_cast<Through>(T(values[first + i])) == static_cast<Through>(T(static_cast<Through>(expected(i))));
    }
    expect(right, "collective " + std::to_string(static_cast<int>(case_.collective)) + " '" + case_.options.name + "'");
  }

  Check submit() {
    const std::size_t count = case_.count;
    const int root = static_cast<int>(case_.salt % size_);
    const hvd::Options named{case_.options.name};
    if (case_.collective == Collective::allgather) return submit_allgather(named);
    if (case_.collective == Collective::alltoall) return submit_alltoall(named);
    const auto data = fill(count);
    if (case_.collective == Collective::reducescatter) return submit_reducescatter();
    if (case_.collective == Collective::allreduce) handle_ = world_.allreduce_async(data, case_.options);
    if (case_.collective == Collective::grouped) {
      handle_ = world_.grouped_allreduce_async(
          {data_.part(0, count / 5), data_.part(0, 0), data_.part(count / 5, count - count / 5)}, case_.options);
    }
    if (case_.collective == Collective::broadcast) handle_ = world_.broadcast_async(data, root, named);
    if (case_.collective == Collective::barrier) handle_ = world_.barrier_async(named);
    return [this, count, root] {
      handle_.wait();
      const int source = case_.collective == Collective::broadcast ? root : world_.rank();
      compare(data_.values(), 0, count,
              [&](std::size_t i) { return case_.collective <= Collective::grouped ? reduced(i) : input(source, i); });
    };
  }

  Check submit_allgather(const hvd::Options& named) {
    const auto future = shared(world_.allgather_async(fill(case_.count_of(world_.rank())), named));
    return [this, future] {
      std::size_t first = 0;
      for (int rank = 0; rank < size_; first += case_.count_of(rank++)) {
        compare(fetched(future->get()), first, case_.count_of(rank), [&](std::size_t i) { return input(rank, i); });
      }
      expect(future->get().size() == first, "the size of an allgather");
    };
  }

  Check submit_alltoall(const hvd::Options& named) {
    std::vector<std::size_t> splits(size_);
    for (int to = 0; to < size_; ++to) splits[to] = case_.count_of(world_.rank(), to);
    const auto future =
        shared(world_.alltoall_async(fill(std::reduce(splits.begin(), splits.end()) + 1), splits, named));
    return [this, future] {
      std::size_t first = 0;
      for (int from = 0; from < size_; first += future->get().splits[from++]) {
        std::size_t offset = 0;
        for (int to = 0; to < world_.rank(); ++to) offset += case_.count_of(from, to);
        expect(future->get().splits.at(from) == case_.count_of(from, world_.rank()), "the splits of an alltoall");
        compare(fetched(future->get().values), first, future->get().splits[from],
                [&](std::size_t i) { return input(from, offset + i); });
      }
      expect(future->get().values.size() == first, "the size of an alltoall");
    };
  }

  Check submit_reducescatter() {
    const auto future = shared(world_.reducescatter_async(data_.all(), case_.options));
    return [this, future] {
      const auto part = [&](int rank) {
        return case_.count / size_ + (rank < static_cast<int>(case_.count % size_) ? 1 : 0);
      };
      std::size_t first = 0;
      for (int rank = 0; rank < world_.rank(); ++rank) first += part(rank);
      expect(future->get().size() == part(world_.rank()), "the size of a reducescatter");
      compare(fetched(future->get()), 0, part(world_.rank()), [&](std::size_t i) { return reduced(first + i); });
      compare(data_.values(), 0, case_.count, [&](std::size_t i) { return input(world_.rank(), i); });
    };
  }

  template <class Future>
  static std::shared_ptr<Future> shared(Future future) {
    return std::make_shared<Future>(std::move(future));
  }

  Case case_;
  hvd::Communicator& world_;
  int size_;
  SuiteBuffer<T> data_;
  hvd::Handle handle_;
};

template <class... Types>
constexpr std::array kStartersOf = {&TypedCase<Types>::start...};
constexpr auto kStarters = kStartersOf<std::int8_t, std::uint8_t, short, unsigned short, int, unsigned, long,
                                       unsigned long, bool, hvd::Float16, hvd::BFloat16, float, double>;

Case random_case(std::mt19937& random, int index) {
  const auto pick = [&](auto... choices) { return std::array{choices...}.at(random() % sizeof...(choices)); };
  const std::size_t most = index % 16 == 0 ? 300'000 : pick(1, 2, 9, 300, 300, 20'000);
  return {static_cast<Collective>(random() % 7),
          random() % kStarters.size(),
          random() % most,
          static_cast<unsigned>(random() % 1000),
          {random() % 5 == 0 ? "" : "case " + std::to_string(index), static_cast<Op>(random() % 5), pick(1.0, 1.0, 2.0),
           pick(1.0, 1.0, 0.5, 2.0), static_cast<hvd::Compression>(pick(0, 0, 1, 2))}};
}

/// Later steps repeat most of the first, so they go through the cache.
void run_random_cases(hvd::Communicator& world, unsigned seed) {
  std::mt19937 shared(seed);
  std::mt19937 own(seed + 1 + world.rank());
  std::vector<Case> cases(96);
  for (int step = 0; step < 3; ++step) {
    std::vector<std::size_t> unnamed;
    for (std::size_t i = 0; i < cases.size(); ++i) {
      if (step == 0 || shared() % 5 == 0) cases[i] = random_case(shared, static_cast<int>(i));
      if (cases[i].options.name.empty()) unnamed.push_back(i);
    }
    std::vector<std::size_t> order(cases.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), own);
    std::vector<Check> checks;
    auto next_unnamed = unnamed.begin();
    for (const std::size_t index : order) {
      const Case& chosen = cases[cases[index].options.name.empty() ? *next_unnamed++ : index];
      checks.push_back(kStarters.at(chosen.type)(chosen, world));
    }
    for (const Check& check : checks) check();
  }
}

std::vector<float> noise_of(int rank, std::size_t count) {
  std::mt19937 random(rank);
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

void expect_same_bits(hvd::Communicator& world, std::vector<float> values) {
  const std::vector<float> own = values;
  world.broadcast(std::span(values), 0);
  expect(std::memcmp(own.data(), values.data(), own.size() * sizeof(float)) == 0, "bits differ from rank 0's");
}

void check_bits_with_rounding(hvd::Communicator& world) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  for (const std::size_t count : {40, 300'001}) {
    for (const Op op : {Op::average, Op::min, Op::max, Op::product}) {
      std::vector<float> values = noise_of(world.rank(), count);
      values[0] = world.rank() % 2 == 0 ? nan : -nan;
      values[1] = world.rank() % 2 == 0 ? 0.0F : -0.0F;
      values[2] = world.rank() == 0 ? nan : 1;
      SuiteBuffer<float> buffer(values);
      world.allreduce(buffer.all(),
                      {.op = op, .compression = op == Op::min ? hvd::Compression::fp16 : hvd::Compression::none});
      values = buffer.values();
      expect(std::isnan(values[2]), "a NaN was lost");
      expect_same_bits(world, values);
    }
  }
}

std::valarray<double> serial_adasum(int first, int ranks, std::size_t count) {
  if (ranks == 1) {
    const std::vector<float> values = noise_of(first, count);
    return {std::vector<double>(values.begin(), values.end()).data(), count};
  }
  const std::valarray<double> a = serial_adasum(first, ranks / 2, count);
  const std::valarray<double> b = serial_adasum(first + ranks / 2, ranks / 2, count);
  const auto dot = [](const auto& x, const auto& y) { return std::inner_product(begin(x), end(x), begin(y), 0.0); };
  return (1 - dot(a, b) / (2 * dot(a, a))) * a + (1 - dot(a, b) / (2 * dot(b, b))) * b;
}

void check_adasum(hvd::Communicator& world) {
  if (!std::has_single_bit(static_cast<unsigned>(world.size()))) return;
  std::array tensors = {noise_of(world.rank(), 3), noise_of(world.rank(), 1001), std::vector<float>(5)};
  std::array buffers = {SuiteBuffer<float>(tensors[0]), SuiteBuffer<float>(tensors[1]), SuiteBuffer<float>(tensors[2])};
  world.grouped_allreduce({buffers[0].all(), buffers[1].all(), buffers[2].all()}, {.op = Op::adasum});
  tensors = {buffers[0].values(), buffers[1].values(), buffers[2].values()};
  expect(tensors[2] == std::vector<float>(5), "Adasum of zeros");
  for (const std::vector<float>& tensor : std::span(tensors).first(2)) {
    const std::valarray<double> expected = serial_adasum(0, world.size(), tensor.size());
    for (std::size_t i = 0; i < tensor.size(); ++i) expect(std::abs(tensor[i] - expected[i]) < 1e-5, "Adasum");
    expect_same_bits(world, tensor);
  }
}

void run_suite(hvd::Communicator& world, unsigned seed) {
  run_random_cases(world, seed);
  check_bits_with_rounding(world);
  check_adasum(world);
  check_averages(world);
  check_calls(world);
}

}  // namespace

int main(int argc, char** argv) try {
  const unsigned seed = argc > 1 ? std::stoi(argv[1]) : 1;
  hvd::Session session;
  suite_session = &session;
  hvd::Communicator& world = session.world();
  run_suite(world, seed);
  std::vector<int> even_ranks;
  for (int rank = 0; rank < world.size(); rank += 2) even_ranks.push_back(rank);
  hvd::Communicator& even = session.add_process_set(even_ranks);
  if (even.included()) run_suite(even, seed + 1000);
  std::printf("%d/%d %d/%d %d/%d\n", world.rank(), world.size(), world.local_rank(), world.local_size(),
              world.cross_rank(), world.cross_size());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
