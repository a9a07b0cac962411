#include <mpi.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "scenarios.hpp"

namespace {

struct OwnFailure {};

/// Rank 1 goes in the way that LEAVE names. The others wait for it, and then try again.
void one_leaves() {
  const std::string how = std::getenv("LEAVE");
  try {
    hvd::Session session;
    hvd::Communicator& world = session.world();
    hvd::Communicator& pair = session.add_process_set({1, 2});
    world.barrier();
    if (world.rank() == 1 && how == "throw") throw OwnFailure();
    if (world.rank() == 1 && how == "exit") std::_Exit(0);
    if (world.rank() == 1) return;
    print_error<hvd::PeerLostError>([&] { count_ranks(pair.included() ? pair : world, "late"); });
    if (world.rank() == 0) world.barrier();
  } catch (const OwnFailure&) {
  } catch (const hvd::PeerLostError& error) {
    std::printf("unwound by %s\n", error.what());
  }
}

/// Rank 0 unwinds with its ready bits sent. Rank 1 submits at the end of its input.
void one_leaves_ready_bits() try {
  hvd::Session session;
  hvd::Communicator& other = session.add_process_set({0, 1});
  if (session.world().rank() == 1) {
    other.barrier();
    std::getchar();
    return print_error<hvd::PeerLostError>([&] { session.world().barrier({.name = "cast"}); });
  }
  const hvd::Handle cast = session.world().barrier_async({.name = "cast"});
  other.barrier();
  throw OwnFailure();
} catch (const OwnFailure&) {
}

void one_never_comes() {
  if (std::string(std::getenv("HOROVOD_RANK")) != "1") print_error<hvd::PeerLostError>([] { hvd::Session(); });
}

/// The others stay busy until they are ended.
void one_fails() {
  hvd::Session session;
  float value = 0;
  hvd::Handle never =
      session.world().allreduce_async(std::span(&value, 1), {.name = std::to_string(session.world().rank())});
  if (session.world().rank() == 0) throw std::runtime_error("the first error");
  ::pause();
}

void dropped_handles() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  std::vector<int> values(100'000, 1);
  { const hvd::Handle dropped = world.allreduce_async(std::span(values), {.op = hvd::Op::sum}); }
  expect(values.back() == world.size(), "a dropped handle waits");

  // The others submit only after the barrier, so rank 0's handle cannot have waited.
  if (world.rank() == 0) {
    try {
      std::vector<int> freed(values.size(), 100);
      const hvd::Handle first = world.allreduce_async(std::span(freed), {.name = "freed", .op = hvd::Op::max});
      const hvd::Handle second = world.allreduce_async(std::span(values), {.name = "kept", .op = hvd::Op::sum});
      throw OwnFailure();
    } catch (const OwnFailure&) {
      values.assign(values.size(), -1);
    }
  }
  world.barrier();
  if (world.rank() != 0) {
    world.allreduce(std::span(values), {.name = "kept", .op = hvd::Op::sum});
    expect(values.back() == world.size() * world.size(), "a detached operation keeps its input");
    world.allreduce(std::span(values), {.name = "freed", .op = hvd::Op::max});
  }
  world.barrier();
  expect(values.back() == (world.rank() == 0 ? -1 : 100), "a detached operation writes to no buffer");
}

void handle_outlives_session() {
  hvd::Handle handle;
  {
    hvd::Session session;
    handle = session.world().barrier_async({.name = std::to_string(session.world().rank())});
  }
  print_error<hvd::Error>([&] { handle.wait(); });
}

void two_sessions() {
  std::optional<hvd::Session> session(std::in_place);
  print_error<hvd::UsageError>([] { hvd::Session(); });
  session.reset();
  std::printf("again %d\n", count_ranks(session.emplace().world()));
}

int count_with_mpi() {
  int one = 1;
  MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return one;
}

void beside_own_calls() {
  hvd::Session session;
  for (int step = 0; step < 20; ++step) {
    int value = 1;
    hvd::Handle handle = session.world().allreduce_async(std::span(&value, 1), {.op = hvd::Op::sum});
    expect(count_with_mpi() == session.world().size(), "the program's own allreduce");
    while (!handle.ready()) {
    }
    expect(value == session.world().size(), "an allreduce beside the program's");
  }
}

void inside_own_mpi() {
  MPI_Init(nullptr, nullptr);
  beside_own_calls();
  beside_own_calls();
  std::printf("%d\n", count_with_mpi());
  MPI_Finalize();
}

/// Without background threads, rank 0 leaves while rank 1 waits in a set; MPI_Finalize is what makes it leave.
void finalize_inside_session() {
  MPI_Init(nullptr, nullptr);
  hvd::Session session;
  hvd::Communicator& set = session.add_process_set({0, 1});
  if (set.rank() == 1) print_error<hvd::PeerLostError>([&] { set.barrier(); });
  MPI_Finalize();
}

/// For an MPI that fails in the middle of the set's transfer.
void failed_transfer() {
  hvd::Session session;
  hvd::Communicator& set = session.add_process_set({0, 1});
  std::vector<float> values(1 << 20);
  print_error<hvd::Error>([&] { set.allreduce(std::span(values)); });
  print_error<hvd::Error>([&] { session.world().barrier(); });
  // A rank that left now could give its peer's barrier another error.
  const int rank = session.world().rank();
  std::filesystem::create_directory("done" + std::to_string(rank));
  wait_for_file("done" + std::to_string(1 - rank));
}

void mpi_thread_level() {
  const hvd::Session session;
  int level = 0;
  MPI_Query_thread(&level);
  std::puts(level == MPI_THREAD_MULTIPLE ? "multiple" : "less");
}

}  // namespace

Scenarios lifetime_scenarios() {
  return {{"one_leaves", one_leaves},
          {"one_leaves_ready_bits", one_leaves_ready_bits},
          {"finalize_inside_session", finalize_inside_session},
          {"one_never_comes", one_never_comes},
          {"one_fails", one_fails},
          {"dropped_handles", dropped_handles},
          {"handle_outlives_session", handle_outlives_session},
          {"two_sessions", two_sessions},
          {"beside_own_calls", beside_own_calls},
          {"inside_own_mpi", inside_own_mpi},
          {"failed_transfer", failed_transfer},
          {"mpi_thread_level", mpi_thread_level}};
}
