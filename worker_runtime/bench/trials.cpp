#include "worker_runtime/bench/trials.hpp"

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <set>

namespace hvd::bench {
namespace {

/// Inputs repeat with this period, a prime, so that a block in the wrong place shows.
constexpr std::size_t kPeriod = 61;

Op op_named(const std::string& name) {
  static const std::map<std::string, Op> ops = {
      {"average", Op::average}, {"min", Op::min}, {"max", Op::max}, {"product", Op::product}};
  const auto found = ops.find(name);
  return found == ops.end() ? Op::sum : found->second;
}

/// Runs one collective on values whose results are exact in every type, at any number of ranks and in any order.
template <class T>
class Runner {
 public:
  Runner(Session& session, const Trial& trial, std::size_t count, bool on_gpu)
      : session_(session),
        world_(session.world()),
        on_gpu_(on_gpu),
        trial_(trial),
        op_(op_named(trial.op)),
        count_(count),
        ranks_(world_.size()),
        rank_(world_.rank()) {}

  /// Adds the wrong values to `wrong`, and returns the seconds that the call took.
  double call(std::size_t turn, std::uint64_t& wrong) {
    const std::string& name = trial_.collective;
    const std::size_t block = count_ / ranks_;
    const int root = static_cast<int>(turn % ranks_);
    const bool is_root = root == static_cast<int>(rank_);
    const bool gathers = name == "allgather" || name == "gather";
    std::vector<T> data(gathers ? block : count_);
    const std::vector<T> own = period_of([&](std::size_t i) { return input(rank_, i + turn); });
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = own[i % kPeriod];
    std::vector<T> result;
    double took = 0;
    if (on_gpu_) {
      GpuVector<T> values(session_, data);
      GpuVector<T> gpu_result;
      took = time_call(values.span(), root, gpu_result);
      data = values.to_host();
      result = gpu_result.to_host();
    } else {
      took = time_call(std::span(data), root, result);
    }

    if (name == "allreduce" || (name == "reduce" && is_root))
      wrong += differing(data, 0, count_, [&](std::size_t i) { return reduced(i + turn); });
    if (name == "broadcast" || name == "sendrecv") {
      const std::size_t source = name == "broadcast" ? root : rank_ & ~std::size_t{1};
      wrong += differing(data, 0, count_, [&](std::size_t i) { return input(source, i + turn); });
    }
    const std::size_t shift = turn + (gathers ? 0 : rank_ * block);
    if (name == "reducescatter")
      wrong += differing(result, 0, block, [&](std::size_t i) { return reduced(i + shift); });
    if (name == "scatter") wrong += differing(result, 0, block, [&](std::size_t i) { return input(root, i + shift); });
    const bool has_every_block = name == "allgather" || name == "alltoall" || (name == "gather" && is_root);
    for (std::size_t peer = 0; peer < ranks_ && has_every_block; ++peer) {
      wrong += differing(result, peer * block, block, [&](std::size_t i) { return input(peer, i + shift); });
    }
    return took;
  }

 private:
  template <class Span, class Result>
  double time_call(Span values, int root, Result& result) {
    const std::string& name = trial_.collective;
    world_.barrier();
    const auto began = std::chrono::steady_clock::now();
    if (name == "allreduce") world_.allreduce(values, {.name = name, .op = op_});
    if (name == "broadcast") world_.broadcast(values, root);
    if (name == "allgather") result = world_.allgather(values, {.name = name});
    if (name == "reducescatter") result = world_.reducescatter(values, {.name = name, .op = op_});
    if (name == "alltoall") result = world_.alltoall(values, {}, {.name = name}).values;
    if (name == "reduce") world_.reduce(values, root, {.op = op_});
    if (name == "gather") result = world_.gather(values, root);
    if (name == "scatter") result = world_.scatter(values, root);
    // Each even rank sends to the next.
    if (const auto peer = static_cast<int>(rank_ ^ 1); name == "sendrecv" && peer < world_.size())
      rank_ % 2 == 0 ? world_.send(values, peer) : static_cast<void>(world_.recv(values, peer));
    if (name == "barrier") world_.barrier();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  }

  /// For each element, at most four ranks give a sum or a product something other than the identity.
  int input(std::size_t rank, std::size_t index) const {
    index %= kPeriod;
    const auto mixed = static_cast<int>((rank * 7 + index * 3) % kPeriod);
    if (trial_.op == "none" || op_ == Op::min || op_ == Op::max) return mixed;
    const bool counts = (rank + index) % ranks_ < 4;
    if (op_ == Op::product) return counts ? 1 + mixed % 3 : 1;
    return counts ? 1 + mixed % 31 : 0;
  }

  double reduced(std::size_t index) const {
    int result = input(0, index);
    for (std::size_t rank = 1; rank < ranks_; ++rank) {
      const int value = input(rank, index);
      result = op_ == Op::min       ? std::min(result, value)
               : op_ == Op::max     ? std::max(result, value)
               : op_ == Op::product ? result * value
                                    : result + value;
    }
    return op_ == Op::average ? static_cast<double>(result) / static_cast<double>(ranks_) : result;
  }

  static std::vector<T> period_of(const std::function<double(std::size_t)>& value) {
    using Through = std::conditional_t<std::is_arithmetic_v<T>, double, float>;
    std::vector<T> period(kPeriod);
    for (std::size_t i = 0; i < kPeriod; ++i) period[i] = static_cast<T>(static_cast<Through>(value(i)));
    return period;
  }

  static std::uint64_t differing(const std::vector<T>& values, std::size_t first, std::size_t count,
                                 const std::function<double(std::size_t)>& expected) {
    if (values.size() < first + count) return count;
    const std::vector<T> period = period_of(expected);
    std::uint64_t wrong = 0;
    for (std::size_t i = 0; i < count; ++i) {
      if constexpr (std::is_arithmetic_v<T>) {
        wrong += values[first + i] != period[i % kPeriod] ? 1 : 0;
      } else {
        wrong += values[first + i].bits != period[i % kPeriod].bits ? 1 : 0;
      }
    }
    return wrong;
  }

  Session& session_;
  Communicator& world_;
  bool on_gpu_;
  const Trial& trial_;
  Op op_;
  std::size_t count_;
  std::size_t ranks_;
  std::size_t rank_;
};

template <class T>
Row measure(Session& session, Trial trial, const BenchOptions& options) {
  Communicator& world = session.world();
  const auto ranks = static_cast<std::size_t>(world.size());
  const bool in_blocks =
      !std::set<std::string>{"allreduce", "broadcast", "reduce", "sendrecv"}.contains(trial.collective);
  const std::size_t unit = in_blocks ? ranks : 1;
  const std::size_t count = trial.bytes == 0 ? 0 : std::max<std::size_t>(trial.bytes / sizeof(T) / unit, 1) * unit;
  trial.bytes = count * sizeof(T);
  Row row{.trial = std::move(trial), .count = count};

  Runner<T> runner(session, row.trial, count, options.gpu);
  double seconds = 0;
  for (int turn = 0; turn < options.warmup + options.iterations; ++turn) {
    const double took = runner.call(turn, row.wrong);
    if (turn >= options.warmup) seconds += took / options.iterations;
  }
  const bool saw_wrong = row.wrong > 0;
  world.allreduce(std::span(&seconds, 1));
  world.allreduce(std::span(&row.wrong, 1), {.op = Op::sum});
  // The count itself has just been through a collective that may be broken.
  if (saw_wrong) row.wrong = std::max<std::uint64_t>(row.wrong, 1);

  const double others = static_cast<double>(ranks - 1) / static_cast<double>(ranks);
  row.microseconds = seconds * 1e6;
  row.algorithm_bandwidth = static_cast<double>(row.trial.bytes) / seconds / 1e9;
  row.bus_bandwidth = row.algorithm_bandwidth * (in_blocks                             ? others
                                                 : row.trial.collective == "allreduce" ? 2 * others
                                                                                       : 1);
  return row;
}

}  // namespace

Row run_trial(Session& session, Trial trial, const BenchOptions& options) {
  static const std::map<std::string, Row (*)(Session&, Trial, const BenchOptions&)> by_type = {
      {"int8", measure<std::int8_t>},     {"uint8", measure<std::uint8_t>},   {"int16", measure<std::int16_t>},
      {"uint16", measure<std::uint16_t>}, {"int32", measure<std::int32_t>},   {"uint32", measure<std::uint32_t>},
      {"int64", measure<std::int64_t>},   {"uint64", measure<std::uint64_t>}, {"float16", measure<Float16>},
      {"bfloat16", measure<BFloat16>},    {"float32", measure<float>},        {"float64", measure<double>}};
  const auto measure_type = by_type.at(trial.type);
  return measure_type(session, std::move(trial), options);
}

}  // namespace hvd::bench
