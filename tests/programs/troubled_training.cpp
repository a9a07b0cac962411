// An elastic job of 4 ranks or more, in which rank 1 is slow, rank 3 hangs in step 60 until the file "go" appears, and
// rank 0 crashes once in step 100. It runs until step 140.
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <hvd/hvd.hpp>
#include <thread>
#include <vector>

using namespace std::chrono_literals;

int main() try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  hvd::Session session;
  int steps = 0;
  std::vector<float> gradient(1 << 10);
  std::vector<std::vector<char>> cache;
  hvd::elastic::State state;
  state.track("steps", steps);
  hvd::elastic::run(session, state, [&](hvd::Communicator& world) {
    while (steps < 140) {
      const hvd::Step step(session);
      std::this_thread::sleep_for(world.rank() == 1 && steps >= 10 ? 100ms : 30ms);
      cache.emplace_back(100'000 * (1 + world.rank()), 1);
      while (world.rank() == 3 && steps == 59 && !std::filesystem::exists("go")) std::this_thread::sleep_for(20ms);
      if (world.rank() == 0 && steps == 99 && !std::filesystem::exists("crashed")) {
        std::ofstream("crashed").close();
        std::abort();
      }
      world.allreduce(std::span(gradient), {.name = "fc1.weight"});
      ++steps;
      state.commit();
      if (world.rank() == 0 && steps % 20 == 0) std::printf("step %d\n", steps);
    }
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
