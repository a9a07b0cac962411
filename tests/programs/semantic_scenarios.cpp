#include <algorithm>
#include <future>
#include <numeric>

#include "scenarios.hpp"

namespace {

using hvd::Op;
using hvd::UsageError;

void mismatches() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  const bool odd = world.rank() == 1;
  std::vector<float> floats(7, 1);
  std::vector<int> ints(7);
  const std::span<float> five = std::span(floats).first(5);
  for (int i = 0; i < 2; ++i) world.allreduce(five, {.name = "cached"});
  print_error<UsageError>([&] { world.allreduce(odd ? std::span(floats) : five, {.name = "cached"}); });
  print_error<UsageError>(
      [&] { world.allreduce(odd ? hvd::Buffer(std::span(ints)) : std::span(floats), {.name = "t"}); });
  print_error<UsageError>([&] { world.allreduce(five, {.op = odd ? Op::max : Op::sum}); });
  print_error<UsageError>([&] { world.broadcast(five, odd ? 1 : 0, {.name = "r"}); });
  print_error<UsageError>([&] { odd ? world.barrier() : world.allreduce(five); });
  print_error<UsageError>([&] { world.broadcast(five, 3); });
  print_error<UsageError>([&] { world.alltoall(five, {1, 1, odd ? 9UL : 1UL}); });
  print_error<UsageError>([&] { world.allreduce(five, {.op = Op::adasum}); });
  bool flag = true;
  print_error<UsageError>([&] { world.allreduce(std::span(&flag, 1)); });
  expect(floats == std::vector<float>(7, 1) && count_ranks(world, "cached") == 3, "the session goes on");
}

void invalid_calls() {
  using hvd::CallKind;
  hvd::Session session;
  hvd::Communicator& world = session.world();
  const bool first = world.rank() == 0;
  std::vector<float> values(6, 1);
  std::vector<float> output(first ? 12 : 11);
  const auto run = [&](const hvd::Call& call) { print_error<UsageError>([&] { world.submit(call).wait(); }); };
  const auto shaped = [&](const std::vector<std::size_t>& shape) {
    return hvd::Buffer(values.data(), hvd::DType::float32, shape);
  };
  run({.kind = CallKind::allreduce, .inputs = {first ? shaped({2, 3}) : shaped({3, 2})}});
  run({.kind = CallKind::allgather,
       .inputs = {first ? shaped({2, 3}) : shaped({3, 2})},
       .outputs = {std::span(output)}});
  run({.kind = CallKind::allgather, .inputs = {shaped({6})}});
  run({.kind = CallKind::allreduce, .inputs = {shaped({6})}, .outputs = {std::span(output)}});
  run({.kind = CallKind::broadcast, .inputs = {shaped({SIZE_MAX / 2, 4})}});
  run({.kind = CallKind::gather, .inputs = {shaped({6})}, .outputs = {std::span(output)}, .rank = 2});

  // These fail on rank 1 alone.
  const auto allocate = [&](std::span<const std::size_t> /*shape*/) -> void* {
    if (!first) throw UsageError("no room");
    return output.data();
  };
  for (const hvd::Call& call :
       {hvd::Call{.kind = CallKind::allgather, .inputs = {shaped({6})}, .outputs = {std::span(output)}},
        hvd::Call{.kind = CallKind::allgather, .inputs = {shaped({6})}, .allocate = allocate}}) {
    first ? world.submit(call).wait() : run(call);
  }
  expect(output.back() == (first ? 1.0F : 0.0F) && count_ranks(world) == 2, "the session goes on");
}

void name_in_use() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  hvd::Handle first = world.barrier_async({.name = "twice"});
  world.barrier();
  print_error<UsageError>([&] { world.barrier({.name = "twice"}); });
  first.wait();
  world.barrier({.name = "twice"});
}

/// Rank r has r + 1 batches. The second epoch finds the cache warm.
void uneven_data() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (int batch = 0; batch <= world.rank(); ++batch) {
      std::vector<double> gradient(batch == 1 ? 200'000 : 3, world.size());
      world.allreduce(std::span(gradient), {.name = "gradient"});
      expect(gradient.back() == world.size() - batch && count_ranks(world) == world.size() - batch,
             "zeros from joined ranks");
      world.barrier();
    }
    const int rank = world.rank();
    if (rank == world.size() - 1 && epoch == 0) print_error<UsageError>([&] { world.allgather(std::span(&rank, 1)); });
    expect(world.join() == world.size() - 1 && count_ranks(world, "gradient") == world.size(), "join");
  }
}

void process_sets() {
  hvd::Session session;
  const int rank = session.world().rank();
  hvd::Communicator& low = session.add_process_set({2, 0, 1});
  hvd::Communicator& high = session.add_process_set({1, 2, 3});
  expect(low.included() == (rank < 3) && low.size() == 3 && (rank == 0 || high.rank() == rank - 1), "membership");
  // Overlapping sets, awaited in opposite orders.
  std::vector<hvd::Future<std::vector<int>>> gathers;
  for (hvd::Communicator* set : {rank == 1 ? &low : &high, rank == 1 ? &high : &low}) {
    if (set->included()) gathers.push_back(set->allgather_async(std::span(&rank, 1)));
  }
  for (auto& gather : gathers) expect(gather.get().back() == gather.get().front() + 2, "a set's allgather");
  if (rank == 0) print_error<UsageError>([&] { high.barrier(); });
  hvd::Communicator& twin = session.add_process_set({0, 1, 2});
  if (twin.included()) {
    hvd::Handle in_twin = twin.barrier_async();
    expect(count_ranks(low) == 3, "equal sets are apart");
  }
  print_error<UsageError>([&] { session.remove_process_set(rank == 0 ? twin : low); });
  print_error<UsageError>([&] { session.add_process_set({0, 4}); });
  print_error<UsageError>([&] { session.add_process_set({0, rank == 3 ? 2 : 1}); });
  session.remove_process_set(low);
  if (rank == 0) print_error<UsageError>([&] { low.barrier(); });
  hvd::Communicator& again = session.add_process_set({0, 1, 2});
  expect(!again.included() || count_ranks(again) == 3, "a set that was added again");
  // Rank 0 leaves while the others go on without it.
  for (int i = 0; high.included() && i < 50; ++i) expect(count_ranks(high) == 3, "a set without rank 0");
}

/// Rank 0 is in neither set, and leaves at once.
void members_only_sets() {
  hvd::Session session;
  const int rank = session.world().rank();
  if (rank == 0) return print_error<UsageError>([&] { session.open_process_set({1, 2}); });
  for (int round = 0; round < 3; ++round) {
    hvd::Communicator* pair = rank < 3 ? &session.open_process_set({2, 1}) : nullptr;
    hvd::Communicator& three = session.open_process_set({1, 2, 3});
    expect(three.rank() == rank - 1 && count_ranks(three) == 3 && (pair == nullptr || count_ranks(*pair) == 2),
           "a sum");
    session.close_process_set(three);
    if (pair != nullptr) session.close_process_set(*pair);
    if (rank == 3 && round == 0) print_error<UsageError>([&] { session.close_process_set(three); });
  }
}

void threads() {
  hvd::Session session;
  std::vector<int> everyone(session.world().size());
  std::iota(everyone.begin(), everyone.end(), 0);
  const std::array groups = {&session.world(), &session.add_process_set(everyone)};
  const auto work = [&](int thread) {
    hvd::Communicator& group = *groups.at(thread % 2);
    for (int step = 0; step < 40; ++step) {
      std::vector<long> values(1 + 997 * step, thread + step);
      hvd::Handle handle = group.allreduce_async(std::span(values), {.name = std::to_string(thread), .op = Op::sum});
      expect(count_ranks(group, "count " + std::to_string(thread)) == group.size(), "a thread's count");
      handle.wait();
      expect(values == std::vector<long>(values.size(), long{thread + step} * group.size()), "a thread's sum");
    }
  };
  std::array<std::future<void>, 4> workers;
  for (int thread = 0; thread < 4; ++thread) workers.at(thread) = std::async(std::launch::async, work, thread);
  for (auto& worker : workers) worker.get();
}

void compression() {
  hvd::Session session;
  for (const auto kind : {hvd::Compression::none, hvd::Compression::fp16, hvd::Compression::bf16}) {
    double third = 1.0 / 3;
    int whole = 4097;
    session.world().grouped_allreduce({std::span(&third, 1), std::span(&whole, 1)}, {.compression = kind});
    std::printf("%.6f %d\n", third, whole);
  }
}

/// Far below fp16's range. The second time, one value is too far from the others.
void small_gradients() {
  hvd::Session session;
  for (const float last : {1e-12F, 1e6F}) {
    std::vector<float> values(1000, 1e-12F);
    values.back() = last;
    session.world().allreduce(std::span(values), {.compression = hvd::Compression::fp16});
    expect(std::abs(values.front() - 1e-12) < 1e-15, "a small gradient");
  }
}

/// Its sums fill more than the most scratch memory that one transfer may take.
void average_in_pieces() {
  hvd::Session session;
  std::vector<std::uint8_t> values((std::size_t{1} << 24) + 4099);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = i % 251 + 2 * session.world().rank();
  session.world().allreduce(std::span(values));
  bool is_right = true;
  for (std::size_t i = 0; i < values.size(); ++i) is_right &= values[i] == i % 251 + 1;
  expect(is_right, "an average in pieces");
}

/// Two ranks, with more bytes in one message than an int can count.
void past_two_gibibytes() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  constexpr std::size_t kCount = (std::size_t{1} << 31) + 4099;
  constexpr std::size_t kStride = 4099;
  const bool first = world.rank() == 0;
  std::vector<std::uint8_t> data(kCount, 1);
  for (std::size_t i = 0; first && i < kCount; i += kStride) data[i] = static_cast<std::uint8_t>(i % 251);
  const auto is_right = [&](std::span<const std::uint8_t> values, int added) {
    bool right = values.size() == kCount && values.back() == 1 + added;
    for (std::size_t i = 0; right && i < kCount; i += kStride) right = values[i] == i % 251 + added;
    return right;
  };
  world.allreduce(std::span(data), {.op = Op::sum});
  expect(is_right(data, 1), "allreduce");
  const std::span<const std::uint8_t> sent = std::span(data).first(first ? kCount : 0);
  expect(is_right(world.allgather(sent), 1), "allgather");
  {
    const std::vector<std::uint8_t> received = world.alltoall(sent, {0, sent.size()}).values;
    expect(first ? received.empty() : is_right(received, 1), "alltoall");
  }
  if (!first) std::fill(data.begin(), data.end(), 0);
  world.broadcast(std::span(data), 0);
  expect(is_right(data, 1), "broadcast");
  const std::vector<std::uint8_t> half = world.reducescatter(std::span(data), {.op = Op::max});
  const auto own_half = first ? std::span(data).first(kCount - kCount / 2) : std::span(data).last(kCount / 2);
  expect(std::equal(half.begin(), half.end(), own_half.begin(), own_half.end()), "reducescatter");
}

}  // namespace

Scenarios semantic_scenarios() {
  return {{"mismatches", mismatches},
          {"invalid_calls", invalid_calls},
          {"name_in_use", name_in_use},
          {"uneven_data", uneven_data},
          {"process_sets", process_sets},
          {"members_only_sets", members_only_sets},
          {"threads", threads},
          {"compression", compression},
          {"small_gradients", small_gradients},
          {"average_in_pieces", average_in_pieces},
          {"past_two_gibibytes", past_two_gibibytes}};
}
