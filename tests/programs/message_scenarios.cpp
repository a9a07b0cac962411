// Sends and receives that go wrong.
#include <unistd.h>

#include <array>
#include <thread>

#include "scenarios.hpp"

namespace {

using hvd::UsageError;

void message_mismatches() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  const bool sends = world.rank() == 0;
  std::vector<float> floats(sends ? 5 : 7, sends ? 1 : 0);
  std::vector<int> ints(5);
  print_error<UsageError>(
      [&] { sends ? world.send(std::span(floats), 1, 3) : (void)world.recv(std::span(floats), 0, 3); });
  print_error<UsageError>([&] { sends ? world.send(std::span(floats), 1) : (void)world.recv(std::span(ints), 0); });
  if (!sends) {
    expect(floats.front() == 0, "a refused message was written");
    world.recv(std::span(floats).first(5), 0);
    return expect(floats.front() == 1, "a message after a mismatch");
  }
  print_error<UsageError>([&] { world.send(std::span(floats), 0); });
  print_error<UsageError>([&] { world.send(std::span(floats), hvd::kAnyRank); });
  print_error<UsageError>([&] { world.recv(std::span(floats), 1, -1); });
  world.send(std::span(floats), 1);
}

/// Rank 0 has left while ranks 1 and 2 still talk. Then they wait for it, and for anyone.
void messages_to_one_that_has_left() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  if (world.rank() == 0) return;
  int value = 0;
  const std::span one(&value, 1);
  print_error<hvd::PeerLostError>([&] { world.rank() == 1 ? world.send(one, 0) : (void)world.recv(one, 0); });
  if (world.rank() == 1) return world.send(one, 2);
  world.recv(one, 1);
  print_error<hvd::PeerLostError>([&] { world.recv(one, hvd::kAnyRank); });
}

/// Rank 1 leaves with a send and a recv pending, which rank 0 comes to only afterwards.
void messages_that_were_given_up() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  std::vector<int> values(1 << 20);
  if (world.rank() == 1) {
    world.send_async(std::span(values), 0, 1).detach();
    world.recv_async(std::span(values), 0, 2).detach();
    return;
  }
  print_error<hvd::PeerLostError>([&] { world.recv(std::span(values), 1, 3); });
  print_error<hvd::PeerLostError>([&] { world.recv(std::span(values), 1, 1); });
  print_error<hvd::PeerLostError>([&] { world.send(std::span(values), 1, 2); });
  // An error that has been caught excuses no later one.
  { const hvd::Handle dropped = world.send_async(std::span(values), 1); }
  print_error<hvd::PeerLostError>([&] { session.shutdown(); });
}

/// Receives match in their order, whether or not they name the source.
void message_order() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  for (int round = 0; round < 50; ++round) {
    std::array<int, 3> values = {1, 2, 3};
    if (world.rank() == 1) values = {};
    std::vector<hvd::Handle> handles;
    for (int i = 0; i < 3; ++i) {
      const std::span one(&values.at(i), 1);
      const int source = (round + i) % 2 == 0 ? hvd::kAnyRank : 0;
      handles.push_back(world.rank() == 0 ? world.send_async(one, 1) : world.recv_async(one, source));
    }
    for (hvd::Handle& handle : handles) handle.wait();
    expect(values == std::array{1, 2, 3}, "the order of messages");
  }
}

/// The child lives until the file "seen" is there.
void exit_before_a_child() {
  hvd::Session session;
  session.world().barrier();
  if (session.world().rank() == 1) {
    print_error<hvd::PeerLostError>([&] { session.world().barrier(); });
    std::fclose(std::fopen("seen", "w"));
    return;
  }
  const bool is_child = ::fork() == 0;
  if (is_child) wait_for_file("seen");
  std::_Exit(0);
}

void message_from_one_that_has_exited() {
  hvd::Session session;
  session.world().barrier();
  if (session.world().rank() == 0) std::_Exit(0);
  print_error<hvd::PeerLostError>([&] { session.world().recv(std::span<int>(), 0); });
}

/// Rank 0 waits for rank 1, which waits for rank 2. Neither that nor rank 3 waits for anything.
void message_stall() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  if (world.rank() < 2) world.recv(std::span<int>(), world.rank() + 1);
  std::this_thread::sleep_for(std::chrono::hours(1));
}

void message_deadlock() {
  hvd::Session session;
  session.world().send(std::span<int>(), 1 - session.world().rank());
}

}  // namespace

Scenarios message_scenarios() {
  return {{"message_mismatches", message_mismatches},
          {"messages_to_one_that_has_left", messages_to_one_that_has_left},
          {"message_from_one_that_has_exited", message_from_one_that_has_exited},
          {"messages_that_were_given_up", messages_that_were_given_up},
          {"message_order", message_order},
          {"exit_before_a_child", exit_before_a_child},
          {"message_stall", message_stall},
          {"message_deadlock", message_deadlock}};
}
