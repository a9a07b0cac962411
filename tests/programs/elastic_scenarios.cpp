// usage: elastic_scenarios NAME
// Failures at awkward moments of elastic::run. The rank that finds the file "die" removes it and dies.
#include <filesystem>
#include <hvd/hvd.hpp>
#include <thread>

#include "expect.hpp"

// With a name that a stack shows.
extern "C" [[gnu::noinline]] void load_for_ever() {
  while (true) std::this_thread::sleep_for(std::chrono::seconds(1));
}

namespace {

template <class T>
concept Trackable = requires(hvd::elastic::State state, T value) {
  state.track("", value);
};
static_assert(Trackable<std::span<int>> && !Trackable<std::string_view> && !Trackable<int*>);
static_assert(Trackable<hvd::GpuSpan<float>> && !Trackable<hvd::GpuSpan<const float>>);

int load_checkpoint() {
  while (std::filesystem::exists("hold")) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  if (std::filesystem::remove("die")) std::_Exit(9);
  return 1000;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string name = argc > 1 ? argv[1] : "";
  hvd::Session session;
  int step = name == "checkpoint" && session.world().rank() == 0 ? load_checkpoint() : 0;
  bool is_loaded = false;
  hvd::elastic::State state;
  state.track("step", step);
  state.track("is loaded", is_loaded);
  hvd::elastic::run(session, state, [&](hvd::Communicator& world) {
    if (name == "sync" && !std::exchange(is_loaded, true)) {
      if (world.rank() == 0) step = load_checkpoint();
      state.sync();
    }
    for (; name == "crash"; ++step) {
      state.commit();
      if (step == 5 && world.rank() == 1) std::_Exit(3);
      world.barrier();
    }
    if (name == "stuck" && world.rank() == 1) load_for_ever();
    world.barrier();
    ++step;
    state.commit();
    if (name == "restore") {
      step = -1;
      state.restore();
    }
  });
  std::printf("step %d\n", step);
  hvd::elastic::State other;
  if (name == "two_states")
    print_error<hvd::UsageError>([&] { hvd::elastic::run(session, other, [](hvd::Communicator&) {}); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
