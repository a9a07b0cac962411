// Times State::commit and a memcpy of the same state, turn by turn.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <hvd/hvd.hpp>

namespace {

constexpr std::size_t kRuns = 31;

void compare(hvd::Session& session, hvd::elastic::State& state, std::vector<char>& weights, std::size_t mebibytes) {
  weights.assign(mebibytes << 20, 1);
  // Two, since commits alternate too, and the cache must not favour one side.
  std::array copies = {weights, weights};
  std::array<std::vector<double>, 2> times;
  hvd::elastic::run(session, state, [&](hvd::Communicator& world) {
    for (std::size_t run = 0; run < 2 * kRuns; ++run) {
      ++weights.front();
      world.barrier();
      const auto began = std::chrono::steady_clock::now();
      if (run % 2 == 0) state.commit();
      if (run % 2 == 1) std::memcpy(copies.at(run / 2 % 2).data(), weights.data(), weights.size());
      times.at(run % 2).push_back(
          std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count());
    }
  });
  for (std::vector<double>& list : times) std::sort(list.begin(), list.end());
  const double ours = times[0][kRuns / 2];
  const double copy = times[1][kRuns / 2];
  if (session.world().rank() == 0)
    std::printf("| %zu MiB | %.0f | %.0f | %.2f |\n", mebibytes, ours, copy, ours / copy);
}

}  // namespace

int main() try {
  hvd::Session session;
  std::vector<char> weights;
  hvd::elastic::State state;
  state.track("weights", weights);
  for (const std::size_t mebibytes : {1, 100}) compare(session, state, weights, mebibytes);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
