// Times float32 allreduces through libhvd and through plain MPI, turn by turn in one job.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <hvd/hvd.hpp>

namespace {

using Tensors = std::vector<std::vector<float>>;

void through_hvd(hvd::Communicator& world, Tensors& tensors) {
  if (tensors.size() == 1) return world.allreduce(std::span(tensors[0]), {.name = "one", .op = hvd::Op::sum});
  std::vector<hvd::Handle> handles;
  for (std::vector<float>& tensor : tensors) {
    handles.push_back(
        world.allreduce_async(std::span(tensor), {.name = std::to_string(handles.size()), .op = hvd::Op::sum}));
  }
  for (hvd::Handle& handle : handles) handle.wait();
}

void through_mpi(hvd::Communicator& /*world*/, Tensors& tensors) {
  for (std::vector<float>& tensor : tensors) {
    MPI_Allreduce(MPI_IN_PLACE, tensor.data(), static_cast<int>(tensor.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }
}

void compare(hvd::Communicator& world, const char* title, std::size_t count, std::size_t bytes, std::size_t runs) {
  Tensors tensors(count, std::vector<float>(bytes / sizeof(float)));
  std::array<std::vector<double>, 2> times;
  for (std::size_t run = 0; run < 2 * runs; ++run) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double began = MPI_Wtime();
    (run % 2 == 0 ? through_hvd : through_mpi)(world, tensors);
    times.at(run % 2).push_back((MPI_Wtime() - began) * 1e6);
  }
  for (std::vector<double>& list : times) std::sort(list.begin(), list.end());
  const double ours = times[0][runs / 2];
  const double theirs = times[1][runs / 2];
  if (world.rank() == 0) std::printf("| %s | %.1f | %.1f | %.2f |\n", title, ours, theirs, ours / theirs);
}

}  // namespace

int main() try {
  hvd::Session session;
  compare(session.world(), "4 KiB", 1, 4 << 10, 301);
  compare(session.world(), "256 KiB", 1, 256 << 10, 301);
  compare(session.world(), "64 MiB", 1, 64 << 20, 7);
  compare(session.world(), "1,000 x 4 KiB", 1000, 4 << 10, 7);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
