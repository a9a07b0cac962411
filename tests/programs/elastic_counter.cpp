// An elastic job whose state shows a lost, repeated or torn step. It runs until the file "finish" appears.
//
// After each commit, every rank prints "commit STEP size N pid P rank R"; on entering the body, "from STEP size N".
// WEIGHTS sets the state's size. BEFORE=collective|set makes that call before run(). If the file "crash.RANK" or
// "crash" is there, the rank exits 9.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <hvd/hvd.hpp>
#include <numeric>
#include <thread>

#include "expect.hpp"

namespace {

constexpr std::size_t kSamples = 101;
constexpr std::size_t kBatchSize = 7;

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

struct Training {
  std::vector<float> weights = std::vector<float>(std::stoul(setting("WEIGHTS", "5000")));
  std::vector<int> history;
  std::array<int, kSamples> uses{};
  hvd::elastic::Sampler sampler{kSamples};
  int steps = 0;
  bool finished = false;

  void check() const {
    expect(std::count(weights.begin(), weights.end(), steps) == std::ssize(weights), "a step was lost or repeated");
    expect(std::ssize(history) == steps && (steps == 0 || history.back() == steps), "the history");
    const auto epoch = static_cast<int>(sampler.epoch());
    const auto used = static_cast<std::size_t>(std::count(uses.begin(), uses.end(), epoch + 1));
    expect(used == sampler.position() && used + std::count(uses.begin(), uses.end(), epoch) == kSamples,
           "each sample once an epoch");
  }

  void step(hvd::Communicator& world) {
    if (std::filesystem::exists("crash") || std::filesystem::exists("crash." + std::to_string(world.rank())))
      std::_Exit(9);
    // Before the collective, so that a failure in it leaves the state half changed.
    history.push_back(++steps);
    std::vector<float> ones(weights.size(), 1);
    std::array<int, kSamples + 1> drawn{};
    for (const std::size_t sample : sampler.next_batch(world, kBatchSize).own) ++drawn.at(sample);
    drawn.back() = std::filesystem::exists("finish") ? 1 : 0;
    world.grouped_allreduce({std::span(ones), std::span(drawn)}, {.name = "gradient", .op = hvd::Op::sum});
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] += ones[i] / static_cast<float>(world.size());
    std::transform(uses.begin(), uses.end(), drawn.begin(), uses.begin(), std::plus());
    finished = drawn.back() > 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
};

}  // namespace

int main() try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  hvd::Session session;
  if (setting("BEFORE", "") == "collective") session.world().barrier();
  hvd::Communicator& set = setting("BEFORE", "") == "set" ? session.add_process_set({0}) : session.world();
  Training training;
  hvd::elastic::State state;
  state.track("weights", training.weights);
  state.track("history", training.history);
  state.track("uses", training.uses);
  state.track("sampler", training.sampler);
  state.track("steps", training.steps);
  state.track("finished", training.finished);
  state.on_reset([](hvd::Communicator& world) {
    world.barrier();
    std::printf("reset to %d\n", world.size());
  });
  hvd::elastic::run(session, state, [&](hvd::Communicator& world) {
    training.check();
    if (set.included()) set.barrier();
    std::printf("from %d size %d\n", training.steps, world.size());
    while (!training.finished) {
      const hvd::Step step(session);
      training.step(world);
      state.commit();
      std::printf("commit %d size %d pid %s.%d rank %d\n", training.steps, world.size(),
                  setting("HOROVOD_HOSTNAME", "").c_str(), ::getpid(), world.rank());
    }
  });
  training.check();
  std::printf("done %d\n", training.steps);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
