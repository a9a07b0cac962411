// Timed waits, callbacks and detaching, and a session's explicit ends. A message tells a rank when to go on.
#include <sys/mman.h>

#include <csignal>
#include <future>

#include "scenarios.hpp"

namespace {

using hvd::Op;
using namespace std::chrono_literals;

void signal_to(hvd::Communicator& world, int rank) { world.send(std::span<const int>(), rank, 99); }
void wait_for_signal(hvd::Communicator& world, int rank) { world.recv(std::span<int>(), rank, 99); }

void timed_waits() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  int value = 1;
  int message = world.rank();
  if (world.rank() == 1) {
    wait_for_signal(world, 0);
    world.allreduce(std::span(&value, 1), {.op = Op::sum});
    return world.send(std::span(&message, 1), 0);
  }
  std::array handles = {world.allreduce_async(std::span(&value, 1), {.op = Op::sum}),
                        world.recv_async(std::span(&message, 1), 1)};
  for (hvd::Handle& handle : handles)
    expect(!handle.wait_for(0s) && !handle.wait_for(20ms) && !handle.wait_for(-1s), "a timeout");
  signal_to(world, 1);
  for (hvd::Handle& handle : handles) expect(handle.wait_for(std::chrono::hours::max()), "a wait in time");
  expect(value == 2 && message == 1 && hvd::Handle().wait_for(0s), "the results after a timeout");
}

void callbacks() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  std::promise<std::string> outcome;
  int value = 1;
  if (world.rank() == 1) wait_for_signal(world, 0);
  // Nobody waits for it, and the callback owns its handle.
  auto handle = std::make_shared<hvd::Handle>(world.allreduce_async(std::span(&value, 1), {.op = Op::sum}));
  handle->on_done([&, handle](const std::exception_ptr& error) {
    outcome.set_value(std::to_string(error ? -1 : value) + " " + std::to_string(count_ranks(world, "in a callback")));
  });
  handle.reset();
  if (world.rank() == 0) signal_to(world, 1);
  std::printf("%s\n", outcome.get_future().get().c_str());

  std::promise<void> failure;
  {
    hvd::Handle failing = world.broadcast_async(std::span(&value, 1), world.rank());
    failing.on_done([&](const std::exception_ptr& error) { failure.set_exception(error); });
    print_error<hvd::UsageError>([&] { failure.get_future().get(); });
  }
  expect(count_ranks(world) == 2, "an error that a callback got is not thrown again");

  if (world.rank() == 1) {
    wait_for_signal(world, 0);
    return world.barrier();
  }
  hvd::Handle last = world.barrier_async();
  last.on_done([](const std::exception_ptr& /*error*/) { throw std::runtime_error("from a callback"); });
  signal_to(world, 1);
  last.wait();
  print_error<std::runtime_error>([&] { session.shutdown(); });
}

void detaching() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  std::vector<int> values(1000, 1);
  if (world.rank() == 1) {
    wait_for_signal(world, 0);
    world.allreduce(std::span(values), {.op = Op::sum});
    expect(values.back() == 2 && world.allgather(std::span(values)).front() == 1, "the detached inputs");
    world.recv(std::span(values), 0);
    expect(values.back() == 1, "a detached send");
    world.send(std::span(values), 0);
    return world.barrier();
  }
  auto gathered = [&] {
    world.allreduce_async(std::span(values), {.op = Op::sum}).detach();
    return world.allgather_async(std::span(values));
  }();
  gathered.detach();
  world.send_async(std::span(values), 1).detach();
  world.recv_async(std::span(values), 1).detach();
  // Never matched, and no reason to stay in the job.
  world.recv_async(std::span(values), 1, 5).detach();
  values.assign(values.size(), 7);
  signal_to(world, 1);
  world.barrier();
  expect(values == std::vector(1000, 7) && gathered.get().empty(), "a detached result was written");
}

/// At all times within the background thread's round. Any later access to the buffers is a crash.
void detaching_during_a_round() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  constexpr std::size_t kBytes = 8192;
  auto* memory = static_cast<char*>(::mmap(nullptr, 2 * kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (int round = 0; round < 5000; ++round) {
    ::mprotect(memory, 2 * kBytes, PROT_READ | PROT_WRITE);
    hvd::Handle handle = world.submit({.kind = hvd::CallKind::alltoall,
                                       .inputs = {std::span(memory, kBytes)},
                                       .outputs = {std::span(memory + kBytes, kBytes)}});
    const auto end = std::chrono::steady_clock::now() + round * 30ns;
    while (world.rank() == 0 && std::chrono::steady_clock::now() < end) continue;
    world.rank() == 0 ? handle.detach() : handle.wait();
    ::mprotect(memory, 2 * kBytes, PROT_NONE);
    expect(count_ranks(world) == world.size(), "the allreduce after it");
  }
}

void explicit_shutdown() {
  hvd::Session session;
  expect(count_ranks(session.world()) == 2, "before the shutdown");
  session.shutdown();
  session.shutdown();
  print_error<hvd::UsageError>([&] { session.world().barrier(); });
  print_error<hvd::UsageError>([&] { session.world().send(std::span<int>(), 1 - session.world().rank()); });
  if (std::getenv("AGAIN") == nullptr) return;
  hvd::Session next;
  expect(count_ranks(next.world()) == 2, "a session beside one that was shut down");
}

/// Rank 0 stays alive until the file "seen" is there, so only its abort can tell the others.
void explicit_abort() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  if (world.rank() != 0) {
    print_error<hvd::PeerLostError>([&] { world.barrier({.name = "theirs"}); });
    std::fclose(std::fopen("seen", "w"));
    return;
  }
  hvd::Handle dropped = world.barrier_async({.name = "dropped"});
  hvd::Handle message = world.recv_async(std::span<int>(), 1);
  auto waiter = std::async(std::launch::async, [&] { world.barrier({.name = "mine"}); });
  session.abort("it was asked for");
  print_error<hvd::Error>([&] { waiter.get(); });
  print_error<hvd::Error>([&] { message.wait(); });
  wait_for_file("seen");
}

/// Rank 1 goes into a round with the ready bits that rank 0 has left behind: the stopped agent cannot tell it in time.
void abort_within_a_round() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  if (world.rank() == 1) wait_for_file("aborted");
  hvd::Handle pending = world.barrier_async({.name = std::to_string(world.rank())});
  std::ignore = pending.wait_for(100ms);
  ::kill(::getppid(), world.rank() == 0 ? SIGSTOP : SIGCONT);
  if (world.rank() == 1) return print_error<hvd::PeerLostError>([&] { pending.wait(); });
  session.abort("it was asked for");
  print_error<hvd::Error>([&] { pending.wait(); });
  std::fclose(std::fopen("aborted", "w"));
}

}  // namespace

Scenarios handle_scenarios() {
  return {{"timed_waits", timed_waits},
          {"callbacks", callbacks},
          {"detaching", detaching},
          {"explicit_shutdown", explicit_shutdown},
          {"detaching_during_a_round", detaching_during_a_round},
          {"explicit_abort", explicit_abort},
          {"abort_within_a_round", abort_within_a_round}};
}
