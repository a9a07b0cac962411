// usage: stepper [RANK STEP HOW]
// Takes guarded steps until the file "finish" appears. In that step, from 1, that rank misbehaves until "go" appears.
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <hvd/hvd.hpp>
#include <optional>
#include <thread>
#include <vector>

using namespace std::chrono_literals;

// With a name that a stack shows.
extern "C" [[gnu::noinline]] void linger_until_go(bool compute) {
  while (!std::filesystem::exists("go")) {
    if (!compute) std::this_thread::sleep_for(20ms);
  }
}

namespace {

void misbehave(hvd::Session& session, const std::string& how) {
  std::printf("misbehaving\n");
  std::optional<hvd::LongPhase> phase;
  if (how == "phase") phase.emplace(session);
  if (how == "diverge") session.world().barrier({.name = "only here"});
  if (how == "exit") std::_Exit(0);
  if (how == "flood") {
    for (int line = 0; line < 100'000; ++line) std::printf("%0100d\n", line);
  } else {
    linger_until_go(how == "compute");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::vector<std::string> words(argv + 1, argv + argc);
  hvd::Session session;
  hvd::Communicator& world = session.world();
  const bool is_chosen = words.size() == 3 && std::stoi(words[0]) == world.rank();
  const std::string how = is_chosen ? words[2] : "";
  for (int number = 1, finished = 0; finished == 0; ++number) {
    const hvd::Step step(session);
    std::this_thread::sleep_for(how == "straggle" ? 200ms : 5ms);
    if (is_chosen && how != "straggle" && number == std::stoi(words[1])) {
      // A failure of its own, which it reports only after its peers have failed for want of it.
      if (how == "throw") throw std::runtime_error("the real cause");
      misbehave(session, how);
    }
    finished = std::filesystem::exists("finish") ? 1 : 0;
    world.allreduce(std::span(&finished, 1), {.name = "fc1.weight", .op = hvd::Op::max});
    if (number == 3) std::printf("stepping\n");
  }
} catch (const hvd::PeerLostError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
} catch (const std::exception& error) {
  linger_until_go(false);
  std::fprintf(stderr, "%s\n", error.what());
  return 7;
}
