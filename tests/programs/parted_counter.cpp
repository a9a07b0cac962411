// As elastic_counter, but each rank commits a part of its own too. Every byte of a part follows from its step and rank,
// and on resuming all are checked. Each line begins with the time: "at SECONDS commit STEP size N pid P rank R", and
// "at SECONDS from STEP parts FOUND of N". WEIGHTS sets the size of a part.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <hvd/hvd.hpp>
#include <thread>

#include "expect.hpp"

namespace {

using hvd::elastic::Commits;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

std::vector<int> part_of(int step, int rank) {
  const char* weights = std::getenv("WEIGHTS");
  std::vector<int> values((weights != nullptr ? std::stoul(weights) : 5000) + step % 7, 1000 * step + rank);
  values.front() = step;
  return values;
}

Commits::Snapshot snapshot_of(const std::vector<int>& values) { return std::as_bytes(std::span(values)); }

/// Returns its step.
int check_part(Commits& commits, int rank) {
  int step = 0;
  commits.read_part(rank, [&](std::span<const std::byte> bytes) {
    std::ranges::copy(bytes.first(sizeof step), reinterpret_cast<std::byte*>(&step));
    const std::vector<int> expected = part_of(step, rank);
    expect(std::ranges::equal(bytes, std::as_bytes(std::span(expected))), "a part is torn, or another rank's");
  });
  return step;
}

}  // namespace

int main() try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  hvd::Session session;
  hvd::Communicator& world = session.world();
  Commits commits;
  const auto found = commits.begin_with_parts(session);
  int step = found ? check_part(commits, Commits::kSharedPart) : 0;
  const std::vector<int> parts = found ? found->parts : std::vector<int>();
  for (std::size_t turn = 0; turn < parts.size(); turn += world.size())
    expect(check_part(commits, parts[(turn + world.rank()) % parts.size()]) == step, "a part is of another commit");
  commits.adopt(snapshot_of(part_of(step, Commits::kSharedPart)), snapshot_of(part_of(step, world.rank())));
  std::printf("at %f from %d parts %zu of %d\n", now(), step, parts.size(), found ? found->ranks : 0);
  const int pause_ms = std::getenv("NO_PAUSE") != nullptr ? 0 : 10;
  for (bool is_finished = false; !is_finished;) {
    {
      const hvd::Step marked(session);
      std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
      is_finished = std::filesystem::exists("finish");
      world.allreduce(std::span(&is_finished, 1), {.name = "finished", .op = hvd::Op::max});
      ++step;
    }
    if (commits.commit(snapshot_of(part_of(step, Commits::kSharedPart)), snapshot_of(part_of(step, world.rank()))))
      commits.rejoin();
    std::printf("at %f commit %d size %d pid %s.%d rank %d\n", now(), step, world.size(),
                std::getenv("HOROVOD_HOSTNAME"), ::getpid(), world.rank());
  }
  commits.finish();
  std::printf("done %d\n", step);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
