// What the timeline, the profile, autotuning and the balancer are tested on.
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "scenarios.hpp"

namespace {

using namespace std::chrono_literals;

/// Twenty steps of seven samples, in which the last rank computes for far longer than the others.
void sections() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  std::vector<std::vector<float>> gradients(3, std::vector<float>(256));
  for (int count = 0; count < 20; ++count) {
    hvd::Step step(session);
    step.count_samples(7);
    {
      const hvd::Section reading(session, "load \"x\"\n\xff", {.reading = true});
      std::this_thread::sleep_for(1ms);
    }
    const hvd::Section outer(session, "backward");
    if (world.rank() == world.size() - 1) {
      const hvd::Section inner(session, "slow_conv");
      std::this_thread::sleep_for(100ms);
    }
    std::array handles = {world.allreduce_async(std::span(gradients[0]), {.name = "fc1.weight"}),
                          world.allreduce_async(std::span(gradients[1])),
                          world.allreduce_async(std::span(gradients[2]))};
    for (hvd::Handle& handle : handles) handle.wait();
    world.broadcast(std::span(gradients[0]), 0, {.name = "weights"});
  }
}

/// A child has sections too. Then the process dies in one.
void dies_in_a_section() {
  hvd::Session session;
  const hvd::Section last(session, "the culprit", {.reading = true});
  if (::fork() == 0) {
    { const hvd::Section own(session, "in the child"); }
    std::_Exit(0);
  }
  ::wait(nullptr);
  std::this_thread::sleep_for(100ms);
  std::raise(SIGKILL);
}

/// Its own timeline goes to first.json, nowhere, and second.json.
void switches_timeline() {
  ::setenv("HOROVOD_TIMELINE", "first.json", 1);
  hvd::Session session;
  count_ranks(session.world(), "early");
  session.switch_timeline("");
  std::string text;
  std::getline(std::ifstream("first.json"), text, '\0');
  expect(text.find("allreduce.early") != std::string::npos, "the file is written when the switch returns");
  count_ranks(session.world(), "unseen");
  session.switch_timeline("second.json", true);
  count_ranks(session.world(), "late");
  print_error<hvd::UsageError>([&] { session.switch_timeline(std::string(300, 'x')); });
}

/// More operations than any buffer holds, each under a name of its own.
void flood_of_names() {
  hvd::Session session;
  for (int count = 0; count < 100'000; ++count) count_ranks(session.world(), std::to_string(count));
  std::puts("flooded");
}

/// Checks every kind of result while the settings change. Ranks submit in different orders and at different times.
void checked_steps() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  const int rank = world.rank();
  const int size = world.size();
  for (int step = 0; step < 160; ++step) {
    std::vector<std::vector<int>> tensors;
    for (const int count : {1, 300, 2000, 3000, 5000, 300'000}) tensors.emplace_back(count, step + rank);
    std::vector<hvd::Handle> handles;
    for (std::size_t turn = 0; turn < tensors.size(); ++turn) {
      const std::size_t index = (turn + rank) % tensors.size();
      handles.push_back(
          world.allreduce_async(std::span(tensors[index]), {.name = std::to_string(index), .op = hvd::Op::sum}));
      if ((step + rank + turn) % 7 == 0) std::this_thread::sleep_for(300us);
    }
    const std::vector<int> mine(rank + 1, step);
    expect(world.allgather(std::span(mine), {.name = "gathered"}) == std::vector(size * (size + 1) / 2, step),
           "an allgather");
    for (hvd::Handle& handle : handles) handle.wait();
    for (const std::vector<int>& tensor : tensors) {
      expect(tensor == std::vector(tensor.size(), step * size + size * (size - 1) / 2), "a sum");
    }
  }
}

/// An elastic job whose ranks report the cost that their host's name ends with. It prints the shares when they change.
void balanced_steps() {
  constexpr std::size_t kSamples = 1000;
  hvd::Session session;
  const int cost = std::string(std::getenv("HOROVOD_HOSTNAME")).back() - '0';
  hvd::BatchBalancer balancer(session);
  hvd::elastic::Sampler sampler(kSamples);
  std::vector<int> uses(kSamples);
  bool finished = false;
  hvd::elastic::State state;
  state.track("sampler", sampler);
  state.track("uses", uses);
  state.track("finished", finished);
  hvd::elastic::run(session, state, [&](hvd::Communicator& world) {
    for (std::string shown; !finished; state.commit()) {
      const hvd::Step step(session);
      const hvd::elastic::Sampler::Batch batch = sampler.next_batch(balancer, 110);
      balancer.report(1ms * cost * batch.own.size());
      for (const std::size_t sample : world.allgather(std::span(batch.own))) ++uses[sample];
      if (sampler.position() == 0)
        expect(uses == std::vector(kSamples, static_cast<int>(sampler.epoch())), "each sample once");
      std::string shares = "shares";
      for (const std::size_t count : balancer.counts()) shares += " " + std::to_string(count);
      if (batch.total == 110 && std::exchange(shown, shares) != shares && world.rank() == 0) std::puts(shares.c_str());
      finished = std::filesystem::exists("finish");
      world.allreduce(std::span(&finished, 1), {.op = hvd::Op::max});
      std::this_thread::sleep_for(2ms);
    }
  });
}

/// Rank 1 takes nine times as long for a sample. Ends once the balancer has seen that by itself.
void measured_shares() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  hvd::BatchBalancer balancer(session);
  print_error<hvd::UsageError>([&] { balancer.next(10 + world.rank()); });
  for (bool is_balanced = false; !is_balanced;) {
    const hvd::BatchBalancer::Share share = balancer.next(100);
    std::this_thread::sleep_for((world.rank() == 1 ? 900us : 100us) * share.count);
    // The samples are the numbers below 100.
    double mean = (static_cast<double>(share.offset) + static_cast<double>(share.count - 1) / 2) * share.weight;
    world.allreduce(std::span(&mean, 1), {.op = hvd::Op::sum});
    expect(std::abs(mean - 49.5) < 1e-9, "the weighted mean");
    is_balanced = balancer.counts()[1] <= 20;
  }
  hvd::BatchBalancer capped(session);
  capped.limit(world.rank() == 0 ? 10 : 100);
  capped.next(100);
  expect(capped.counts()[0] == 10, "a limit");
  try {
    capped.next(1000);
    expect(false, "a batch beyond the limits");
  } catch (const hvd::UsageError&) {
  }
}

}  // namespace

Scenarios recorded_scenarios() {
  return {{"sections", sections},
          {"dies_in_a_section", dies_in_a_section},
          {"flood_of_names", flood_of_names},
          {"checked_steps", checked_steps},
          {"balanced_steps", balanced_steps},
          {"measured_shares", measured_shares},
          {"switches_timeline", switches_timeline}};
}
