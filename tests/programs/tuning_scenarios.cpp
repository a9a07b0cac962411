#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "scenarios.hpp"

namespace {

/// Ten steps of twenty small gradients and a large one.
void training_steps() {
  hvd::Session session;
  std::vector<std::vector<float>> gradients(20, std::vector<float>(1024));
  gradients.emplace_back(1 << 20);
  for (int step = 0; step < 10; ++step) {
    std::vector<hvd::Handle> handles;
    handles.reserve(gradients.size());
    for (std::vector<float>& gradient : gradients) {
      handles.push_back(
          session.world().allreduce_async(std::span(gradient), {.name = "g" + std::to_string(handles.size())}));
    }
  }
}

/// Prints how many bytes this rank's threads have handed to write calls, sockets' included.
template <class Work>
void print_bytes_written(const Work& work) {
  const auto written = [] {
    std::ifstream counters("/proc/self/io");
    std::string label;
    long count = 0;
    while (counters >> label >> count && label != "wchar:") {
    }
    return count;
  };
  hvd::Session session;
  std::vector<float> data(1 << 20);
  const long before = written();
  work(session.world(), std::span(data));
  std::printf("%ld\n", written() - before);
}

void allreduce_traffic() {
  print_bytes_written([](hvd::Communicator& world, std::span<float> data) { world.allreduce(data); });
}

void compressed_traffic() {
  print_bytes_written([](hvd::Communicator& world, std::span<float> data) {
    world.allreduce(data, {.compression = hvd::Compression::fp16});
  });
}

void allgather_traffic() {
  print_bytes_written([](hvd::Communicator& world, std::span<float> data) { world.allgather(data); });
}

/// Says whether an operation finishes by itself while traffic flows on another communicator.
void left_alone() {
  hvd::Session session;
  hvd::Communicator& other = session.add_process_set({0, 1});
  hvd::Handle handle = session.world().barrier_async();
  const bool is_awaited = std::getenv("UNTIL_READY") != nullptr;
  for (int turn = 0; turn < 20000; ++turn) other.barrier();
  while (is_awaited && !handle.ready()) std::this_thread::yield();
  std::puts(handle.ready() ? "done" : "pending");
  other.barrier();
}

/// The test looks at the process from outside. Rank 0 goes on at the end of its input, and the others wait for it.
void waits_for_input() {
  hvd::Session session;
  session.world().barrier_async().wait();
  std::printf("pid %d\n", ::getpid());
  if (session.world().rank() == 0) std::getchar();
  std::printf("%d\n", count_ranks(session.world()));
}

/// Rank 1 freezes in the middle of a transfer: its buffer is protected, and the fault stops the process.
void freezes_in_transfer() {
  hvd::Session session;
  constexpr std::size_t kBytes = 1 << 22;
  void* memory = ::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (session.world().rank() == 1) {
    ::mprotect(memory, kBytes, PROT_NONE);
    std::signal(SIGSEGV, [](int) { std::raise(SIGSTOP); });
  }
  session.world().allreduce(std::span(static_cast<float*>(memory), kBytes / sizeof(float)), {.prescale = 2});
}

}  // namespace

Scenarios tuning_scenarios() {
  return {{"training_steps", training_steps},
          {"allreduce_traffic", allreduce_traffic},
          {"compressed_traffic", compressed_traffic},
          {"allgather_traffic", allgather_traffic},
          {"left_alone", left_alone},
          {"waits_for_input", waits_for_input},
          {"freezes_in_transfer", freezes_in_transfer}};
}
