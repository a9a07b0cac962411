#include "call_suite.hpp"

#include <deque>
#include <numeric>

#include "expect.hpp"
#include "suite_memory.hpp"

namespace {

using hvd::CallKind;
using hvd::Op;
using Floats = std::vector<float>;
using Shape = std::vector<std::size_t>;

/// Past one chunk of shared memory, and past what MPI sends without a handshake.
constexpr std::size_t kLarge = 300'001;

Floats counting(std::size_t count, double first, double step = 1) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(first + step * static_cast<double>(i));
  return values;
}

hvd::Buffer shaped(SuiteBuffer<float>& values, const Shape& shape) {
  const hvd::Buffer flat = values.all();
  return {flat.data, flat.dtype, shape, flat.stream};
}

struct Outcome {
  Shape splits;
  int rank;
};

Outcome run(hvd::Communicator& world, hvd::Call call) {
  hvd::Handle handle = world.submit(std::move(call));
  handle.wait();
  return {handle.splits(), handle.rank()};
}

void check_reduce(hvd::Communicator& world, std::size_t count, int root) {
  const int rank = world.rank();
  const double middle = (world.size() - 1) / 2.0;
  SuiteBuffer<float> largest(counting(count, rank));
  SuiteBuffer<float> average(counting(count, 2 * rank));
  SuiteBuffer<std::uint8_t> bytes(std::vector<std::uint8_t>(3, 200));
  hvd::Handle first = world.reduce_async(largest.all(), root, {.op = Op::max});
  hvd::Handle second = world.reduce_async(average.all(), root);
  world.reduce(bytes.all(), root);
  first.wait();
  second.wait();
  expect(largest.values() == counting(count, rank == root ? world.size() - 1 : rank), "a reduce to the maximum");
  expect(average.values() == counting(count, rank == root ? 2 * middle : 2 * rank), "a reduce to the average");
  expect(bytes.values().back() == 200, "a reduce of bytes");
}

void check_gather_and_scatter(hvd::Communicator& world, std::size_t unit, int root) {
  // Rank r has r units.
  const auto first_of = [unit](std::size_t rank) { return unit * rank * (rank - 1) / 2; };
  const Floats all = counting(first_of(world.size()), 0);
  const Floats own = counting(unit * world.rank(), static_cast<double>(first_of(world.rank())));
  const bool is_root = world.rank() == root;
  SuiteBuffer<float> mine(own);
  expect(fetched(world.gather(mine.all(), root)) == (is_root ? all : Floats()), "a gather");

  Shape splits(world.size());
  for (std::size_t rank = 0; rank < splits.size(); ++rank) splits[rank] = unit * rank;
  SuiteBuffer<float> source(is_root ? all : Floats(1));
  expect(fetched(world.scatter(source.all(), root, is_root ? splits : Shape())) == own, "a scatter");
  SuiteBuffer<float> even(counting(world.size(), 0));
  expect(fetched(world.scatter_async(even.all(), root).get()) == counting(1, world.rank()), "a scatter in equal parts");
}

void check_outputs(hvd::Communicator& world, std::size_t count) {
  const Floats own = counting(count, 2 * world.rank());
  const int last = world.size() - 1;
  SuiteBuffer<float> input(own);
  const auto result_of = [&](CallKind kind, const hvd::ReduceOptions& options) {
    SuiteBuffer<float> output(Floats(count, -1));
    run(world, {.kind = kind, .inputs = {input.all()}, .outputs = {output.all()}, .options = options, .rank = last});
    expect(input.values() == own, "an input was changed");
    return output.values();
  };
  expect(result_of(CallKind::allreduce, {}) == counting(count, last), "an average into an output");
  expect(result_of(CallKind::allreduce, {.op = Op::min, .prescale = 2}) == counting(count, 0, 2), "a scaled minimum");
  expect(result_of(CallKind::broadcast, {}) == counting(count, 2 * last), "a broadcast into an output");
  expect(result_of(CallKind::reduce, {}) == (world.rank() == last ? counting(count, last) : Floats(count, -1)),
         "a reduce into an output");
}

/// A small blocking call reads its input where it lies, and others read a copy.
void check_blocking_against_awaited(hvd::Communicator& world) {
  const Floats own = counting(37, 3 * world.rank(), 0.1);
  const auto result_of = [&](hvd::Call call, bool is_in_place) {
    SuiteBuffer<float> input(own);
    SuiteBuffer<float> output(Floats(own.size(), -1));
    call.inputs = {input.all()};
    if (!is_in_place) call.outputs = {output.all()};
    run(world, std::move(call));
    return std::pair(input.values(), output.values());
  };
  for (const CallKind kind : {CallKind::allreduce, CallKind::reduce, CallKind::broadcast}) {
    for (const hvd::ReduceOptions& options :
         {hvd::ReduceOptions{}, {.op = Op::sum}, {.op = Op::max, .prescale = 2}, {.op = Op::sum, .postscale = 3}}) {
      for (const bool is_in_place : {false, true}) {
        hvd::Call call{.kind = kind, .options = options, .rank = world.size() - 1};
        const auto awaited = result_of(call, is_in_place);
        call.blocking = true;
        expect(result_of(call, is_in_place) == awaited, "a blocking call differs from one that is awaited");
      }
    }
  }

  SuiteBuffer<float> all(counting(world.size(), world.rank(), 0));
  const auto over_the_input = [&](std::span<const std::size_t> /*shape*/) -> void* { return all.all().data(); };
  run(world, {.kind = CallKind::allgather, .inputs = {all.part(0, 1)}, .allocate = over_the_input, .blocking = true});
  expect(all.values() == counting(world.size(), 0), "a blocking allgather over its own input");
}

void check_rows(hvd::Communicator& world) {
  const std::size_t rank = world.rank();
  const std::size_t size = world.size();
  const std::size_t rows = size * (size - 1) / 2;
  SuiteBuffer<float> all(Floats(6 * rows));
  Shape allocated;
  const auto allocate = [&](std::span<const std::size_t> shape) -> void* {
    allocated.assign(shape.begin(), shape.end());
    return all.all().data();
  };
  SuiteBuffer<float> mine(counting(6 * rank, 3.0 * world.rank() * (world.rank() - 1)));
  const Outcome gathered =
      run(world, {.kind = CallKind::allgather, .inputs = {shaped(mine, {rank, 2, 3})}, .allocate = allocate});
  expect(allocated == Shape{rows, 2, 3} && all.values() == counting(6 * rows, 0), "an allgather of rows");
  expect(gathered.splits.at(rank) == rank, "the splits of an allgather");

  // Rank 0 gets two rows, and the others one.
  SuiteBuffer<float> table(counting(5 * (size + 1), 0));
  SuiteBuffer<float> part(Floats(rank == 0 ? 10 : 5));
  run(world, {.kind = CallKind::reducescatter, .inputs = {shaped(table, {size + 1, 5})}, .outputs = {part.all()}});
  expect(part.values() == (rank == 0 ? counting(10, 0) : counting(5, 5 * (world.rank() + 1))),
         "a reducescatter of rows");

  SuiteBuffer<float> sent(counting(2 * size, 0));
  SuiteBuffer<float> received(Floats(2 * size));
  const Outcome exchanged =
      run(world, {.kind = CallKind::alltoall, .inputs = {shaped(sent, {size, 2})}, .outputs = {received.all()}});
  expect(exchanged.splits == Shape(size, 1) && received.values().back() == static_cast<float>(2 * rank + 1),
         "an alltoall of rows");
}

/// Each call is alone in its round, so its size decides how it travels. The second time, its name is cached.
void check_blocking_calls(hvd::Communicator& world, std::size_t unit) {
  const std::size_t rank = world.rank();
  const std::size_t size = world.size();
  const auto at = [](std::size_t value) { return static_cast<double>(value); };
  const auto named = [unit](const char* kind) { return kind + std::to_string(unit); };
  // Two ranks have as many values for each other, and the last has more than the rest.
  const auto between = [&](std::size_t a, std::size_t b) { return std::max(a, b) == size - 1 ? unit * 3 / 2 : unit; };
  for (int time = 0; time < 2; ++time) {
    Shape splits;
    Floats sent;
    Floats expected;
    for (std::size_t peer = 0; peer < size; ++peer) {
      splits.push_back(between(rank, peer));
      std::ranges::copy(counting(splits.back(), at(10 * rank + peer) + time), std::back_inserter(sent));
      std::ranges::copy(counting(splits.back(), at(10 * peer + rank) + time), std::back_inserter(expected));
    }
    SuiteBuffer<float> values(sent);
    expect(fetched(world.alltoall(values.all(), splits, {named("alltoall")}).values) == expected,
           "a blocking alltoall");
    run(world, {.kind = CallKind::alltoall, .inputs = {values.all()}, .outputs = {values.all()}, .splits = splits});
    expect(values.values() == expected, "an alltoall in place");

    SuiteBuffer<float> own(counting(unit, at(rank * unit) + time));
    expect(fetched(world.allgather(own.all(), {named("allgather")})) == counting(size * unit, time),
           "a blocking allgather");
    world.broadcast(own.all(), 0, {named("broadcast")});
    expect(own.values() == counting(unit, time), "a blocking broadcast");

    SuiteBuffer<float> table(counting(size * unit + 1, at(2 * rank) + time));
    const double middle = at(size - 1) + time;
    expect(fetched(world.reducescatter(table.all(), {named("reducescatter")})) ==
               (rank == 0 ? counting(unit + 1, middle) : counting(unit, middle + at(rank * unit + 1))),
           "a blocking reducescatter");
    world.allreduce(table.all(), {named("allreduce")});
    expect(table.values() == counting(size * unit + 1, middle), "a blocking allreduce");
  }
}

/// Each rank comes to a round with an operation of its own, and attaches its data.
void check_differing_first_calls(hvd::Communicator& world, std::size_t count) {
  std::deque<SuiteBuffer<float>> values;
  std::vector<hvd::Handle> handles;
  const auto root_of = [&](int call) { return (world.rank() + call) % world.size(); };
  for (int call = 0; call < world.size(); ++call) {
    const hvd::Buffer buffer = values.emplace_back(counting(count, world.rank())).all();
    handles.push_back(world.broadcast_async(buffer, root_of(call), {"from " + std::to_string(root_of(call))}));
    if (call == 0) std::ignore = handles.front().wait_for(std::chrono::milliseconds(2));
  }
  for (int call = 0; call < world.size(); ++call) {
    handles[call].wait();
    expect(values[call].values() == counting(count, root_of(call)), "broadcasts in different orders");
  }
}

/// Round the ring, in both directions at once, beside a collective.
void check_ring(hvd::Communicator& world, std::size_t count) {
  const int next = (world.rank() + 1) % world.size();
  const int previous = (world.rank() + world.size() - 1) % world.size();
  SuiteBuffer<float> first(counting(count, world.rank()));
  SuiteBuffer<float> second(counting(count, -world.rank()));
  std::array inboxes = {SuiteBuffer<float>(Floats(count)), SuiteBuffer<float>(Floats(count)),
                        SuiteBuffer<float>(Floats(count))};
  std::array handles = {world.send_async(first.all(), next), world.send_async(second.all(), next),
                        world.send_async(first.all(), previous, hvd::kMaxTag),
                        world.recv_async(inboxes[2].all(), next, hvd::kMaxTag)};
  world.barrier();
  expect(world.recv(inboxes[0].all(), previous) == previous, "the source of a recv");
  world.recv(inboxes[1].all(), previous);
  for (hvd::Handle& handle : handles) handle.wait();
  expect(inboxes[0].values() == counting(count, previous) && inboxes[1].values() == counting(count, -previous),
         "the order of messages");
  expect(inboxes[2].values() == counting(count, next), "a message with a tag");
}

/// Rank r sends r values, which rank 0 takes as they come.
void check_any_source(hvd::Communicator& world) {
  SuiteBuffer<float> values(world.rank() == 0 ? Floats(world.size()) : counting(world.rank(), 1));
  if (world.rank() != 0) return world.send(values.all(), 0, 7);
  int sum = 0;
  for (int message = 1; message < world.size(); ++message) {
    std::size_t rows = 0;
    const auto allocate = [&](std::span<const std::size_t> shape) -> void* {
      rows = shape.front();
      return values.all().data();
    };
    const hvd::Call call{
        .kind = CallKind::recv, .inputs = {values.part(0, 0)}, .allocate = allocate, .rank = hvd::kAnyRank, .tag = 7};
    const int source = run(world, call).rank;
    expect(static_cast<int>(rows) == source && values.values().at(rows - 1) == static_cast<float>(source),
           "any source");
    sum += source;
  }
  expect(sum == world.size() * (world.size() - 1) / 2, "each rank's message came once");
}

}  // namespace

void check_calls(hvd::Communicator& world) {
  for (const std::size_t count : {std::size_t{0}, std::size_t{5}, kLarge}) {
    const int root = static_cast<int>(count) % world.size();
    check_reduce(world, count, root);
    check_gather_and_scatter(world, count / 4, root);
    check_outputs(world, count);
    if (world.size() > 1) check_ring(world, count);
  }
  for (std::size_t unit = 90; unit < 60'000; unit = unit * 8 / 5) {
    check_blocking_calls(world, unit);
    check_differing_first_calls(world, unit);
  }
  check_blocking_against_awaited(world);
  check_rows(world);
  check_any_source(world);
}
