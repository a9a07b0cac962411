// Operations that fail after their handles were dropped.
#include <cstdlib>
#include <filesystem>
#include <thread>
#include <tuple>

#include "scenarios.hpp"

namespace {

using hvd::UsageError;

/// The ranks differ in its size.
hvd::Handle failing(hvd::Communicator& group, const std::string& name = "fc1") {
  static std::array<float, 8> values{};
  return group.allreduce_async(std::span(values).first(1 + group.rank()), {.name = name});
}

void drop_failure(hvd::Communicator& group) { const hvd::Handle dropped = failing(group); }

void next_call_throws() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  hvd::Communicator& set = session.add_process_set({0, 1});
  drop_failure(world);
  print_error<UsageError>([&] { world.barrier(); });

  hvd::Handle reused = failing(world, "assigned over");
  reused = hvd::Handle();
  print_error<UsageError>([&] { session.add_process_set({0}); });

  const std::array<int, 2> values{};
  std::ignore = world.reducescatter_async(std::span(values).first(1 + world.rank()), {.name = "future"});
  print_error<UsageError>([&] { world.join(); });

  drop_failure(set);
  world.barrier();
  print_error<UsageError>([&] { session.remove_process_set(set); });
  expect(count_ranks(world, "fc1") == 2, "the session goes on");
}

/// In the way that ENDING names.
void no_call_follows() {
  static hvd::Handle outlasts_main;
  const std::string ending = std::getenv("ENDING");
  hvd::Session session;
  hvd::Communicator& set = session.add_process_set({0, 1});
  if (ending == "static") {
    outlasts_main = failing(set);
  } else if (ending == "removed") {
    const hvd::Handle unanswered = set.barrier_async({.name = "fc1 " + std::to_string(set.rank())});
    session.remove_process_set(set);
  } else if (ending.starts_with("alive")) {
    const hvd::Handle alive = failing(set);
    while (!alive.ready()) std::this_thread::yield();
    session.world().barrier();
    ending == "alive at exit" ? std::exit(0) : std::_Exit(0);
  } else if (ending == "unwound") {
    print_error<UsageError>([&] {
      const hvd::Handle unwound = failing(set);
      throw UsageError("a bad batch");
    });
  } else {
    drop_failure(set);
  }
  session.world().barrier();
  if (ending == "_exit") std::_Exit(0);
  if (ending == "exit") std::exit(0);
  if (ending == "own status") std::exit(7);
  if (ending == "own exception") throw std::runtime_error("the program's own error");
}

/// Errors that the program has heard of, or whose work it has given up.
void nothing_is_hidden() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  print_error<UsageError>([&] {
    std::array handles = {failing(world, "first"), failing(world, "second")};
    for (hvd::Handle& handle : handles) handle.wait();
  });
  world.barrier();
  if (world.rank() == 1) return;
  std::array handles = {world.barrier_async({.name = "a"}), world.barrier_async({.name = "b"})};
  print_error<hvd::PeerLostError>([&] { handles.front().wait(); });
}

/// No handle is waited for. In step 3, rank 2 dies if it finds the file "die".
void elastic_without_waits() {
  hvd::Session session;
  int step = 0;
  int total = 0;
  hvd::elastic::State state;
  state.track("step", step);
  state.track("total", total);
  hvd::Handle from_any_generation;
  hvd::elastic::run(session, state, [&](hvd::Communicator& world) {
    while (step < 6) {
      if (step == 3 && world.rank() == 2 && std::filesystem::remove("die")) std::_Exit(9);
      from_any_generation = world.barrier_async();
      int one = 1;
      std::ignore = world.allreduce_async(std::span(&one, 1), {.op = hvd::Op::sum});
      total += one == world.size() ? 1 : 0;
      ++step;
      state.commit();
    }
  });
  std::printf("%d of %d steps were reduced\n", total, step);
}

}  // namespace

Scenarios dropped_scenarios() {
  return {{"next_call_throws", next_call_throws},
          {"no_call_follows", no_call_follows},
          {"nothing_is_hidden", nothing_is_hidden},
          {"elastic_without_waits", elastic_without_waits}};
}
