// Ranks that fork.
#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>

#include "scenarios.hpp"

namespace {

using hvd::UsageError;

int status_of(pid_t child) {
  int status = 0;
  expect(::waitpid(child, &status, 0) == child && WIFEXITED(status), "the child's end");
  return WEXITSTATUS(status);
}

/// The child ends in the way that ENDING names, amid one of everything that has a destructor.
void child_ends() {
  const std::string ending = std::getenv("ENDING");
  static std::optional<hvd::Session> static_session;
  std::optional<hvd::Session> local_session;
  hvd::Session& session = (ending == "exit" ? static_session : local_session).emplace();
  hvd::Communicator& world = session.world();
  hvd::Communicator& set = session.add_process_set({0, 1});
  hvd::elastic::State state;
  state.commit();
  const hvd::Step step(session);
  const hvd::LongPhase phase(session);
  const hvd::Section section(session, "around the fork");
  const int rank = world.rank();
  // Each is pending until the other rank has forked too.
  hvd::Future<std::vector<int>> pending = world.allgather_async(std::span(&rank, 1), {.name = std::to_string(rank)});

  const pid_t child = ::fork();
  if (child == 0 && ending == "exit") std::exit(0);
  if (child == 0 && ending == "throw") throw std::runtime_error("the child's error");
  if (child == 0) return;
  const int status = status_of(child);
  print_error<UsageError>([&] { const hvd::Step nested(session); });
  world.barrier();
  world.allgather(std::span(&rank, 1), {.name = std::to_string(1 - rank)});
  std::printf("child %d, gathered %zu, counted %d\n", status, pending.get().size(), count_ranks(set));
}

void child_calls() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  hvd::BatchBalancer balancer(session);
  int value = 1;
  hvd::elastic::State state;
  state.track("value", value);
  state.commit();
  const int rank = world.rank();
  hvd::Handle pending = world.barrier_async({.name = std::to_string(rank)});
  const pid_t child = ::fork();
  if (child == 0) {
    value = 2;
    const hvd::Step step(session);
    const hvd::LongPhase phase(session);
    expect(world.rank() == rank && pending.ready(), "what a child may ask");
    print_error<UsageError>([&] { pending.wait(); });
    print_error<UsageError>([&] { world.barrier(); });
    print_error<UsageError>([&] { session.add_process_set({0}); });
    print_error<UsageError>([&] { session.gpu(); });
    print_error<UsageError>([&] { balancer.next(8); });
    print_error<UsageError>([&] { state.commit(); });
    print_error<UsageError>([&] { hvd::elastic::run(session, state, [](hvd::Communicator&) {}); });
    print_error<UsageError>([] { hvd::Session(); });
    return;
  }
  expect(status_of(child) == 0, "the child's calls");
  const hvd::Step step(session);
  world.barrier();
  world.barrier({.name = std::to_string(1 - rank)});
  state.restore();
  expect(value == 1, "the parent's commit");
}

void child_leaves_the_elastic_body() {
  hvd::Session session;
  hvd::elastic::State state;
  hvd::elastic::run(session, state, [&](hvd::Communicator& world) {
    const pid_t child = ::fork();
    if (child == 0) return;
    const int status = status_of(child);
    std::printf("child %d, counted %d\n", status, count_ranks(world));
  });
}

void child_finalizes_mpi() {
  MPI_Init(nullptr, nullptr);
  std::atexit([] { MPI_Finalize(); });
  hvd::Session session;
  const pid_t child = ::fork();
  if (child == 0) return;
  const int status = status_of(child);
  std::printf("child %d, counted %d\n", status, count_ranks(session.world()));
}

/// Rank 1's program ends without a word, and its child lives on until the end of its input.
void child_outlives_parent() {
  hvd::Session session;
  session.world().barrier();
  if (session.world().rank() == 0) return print_error<hvd::PeerLostError>([&] { session.world().barrier(); });
  if (::fork() == 0) std::getchar();
  std::_Exit(0);
}

/// A fork before the session is none of libhvd's business.
void child_is_the_rank() {
  hvd::elastic::State state;
  const pid_t child = ::fork();
  if (child != 0) std::exit(status_of(child));
  hvd::Session session;
  hvd::elastic::run(session, state, [](hvd::Communicator& world) { std::printf("counted %d\n", count_ranks(world)); });
}

}  // namespace

Scenarios fork_scenarios() {
  return {{"child_ends", child_ends},
          {"child_calls", child_calls},
          {"child_leaves_the_elastic_body", child_leaves_the_elastic_body},
          {"child_finalizes_mpi", child_finalizes_mpi},
          {"child_outlives_parent", child_outlives_parent},
          {"child_is_the_rank", child_is_the_rank}};
}
