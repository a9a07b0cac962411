// usage: collective_speed libhvd|mpi COLLECTIVE:KIBIBYTES...
// Prints each work's median time on the slowest rank, in microseconds. The size is that of a rank's larger buffer, and
// the result goes into memory that is there already.
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <hvd/hvd.hpp>
#include <map>
#include <string>

namespace {

using hvd::CallKind;
using Floats = std::span<float>;

struct Library {
  int rank;
  int size;
  std::function<void()> barrier;
  std::function<void(CallKind, Floats input, Floats output)> run;
  std::function<void(double&)> take_maximum;
};

void measure(const std::string& work, const Library& library) {
  const std::map<std::string, CallKind> kinds = {{"broadcast", CallKind::broadcast},
                                                 {"allgather", CallKind::allgather},
                                                 {"reducescatter", CallKind::reducescatter},
                                                 {"alltoall", CallKind::alltoall}};
  const CallKind kind = kinds.at(work.substr(0, work.find(':')));
  const std::size_t count = std::stoul(work.substr(work.find(':') + 1)) * 256;
  std::vector<float> input(kind == CallKind::allgather ? count / library.size : count, 1);
  std::vector<float> output(kind == CallKind::reducescatter ? count / library.size : count);
  const Floats result = kind == CallKind::broadcast && library.rank == 0 ? input : output;
  std::vector<double> times(std::clamp<std::size_t>((std::size_t{1} << 25) / count, 7, 501));
  for (double& time : times) {
    library.barrier();
    const auto began = std::chrono::steady_clock::now();
    library.run(kind, kind == CallKind::broadcast ? result : input, result);
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count();
  }
  const auto expected = static_cast<float>(kind == CallKind::reducescatter ? library.size : 1);
  if (std::ranges::count(result, expected) != std::ssize(result)) throw std::runtime_error("a wrong result");
  std::ranges::sort(times);
  double median = times[times.size() / 2];
  library.take_maximum(median);
  if (library.rank == 0) std::printf("time %s %f\n", work.c_str(), median);
}

void through_libhvd(std::span<char*> works) {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  const auto run = [&](CallKind kind, Floats input, Floats output) {
    world
        .submit(
            {.kind = kind, .inputs = {input}, .outputs = {output}, .options = {.op = hvd::Op::sum}, .blocking = true})
        .wait();
  };
  const auto take_maximum = [&](double& value) { world.allreduce(std::span(&value, 1), {.op = hvd::Op::max}); };
  for (const char* work : works)
    measure(work, {world.rank(), world.size(), [&] { world.barrier(); }, run, take_maximum});
}

void through_plain_mpi(std::span<char*> works) {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const auto run = [size](CallKind kind, Floats input, Floats output) {
    const auto count = static_cast<int>(input.size());
    if (kind == CallKind::broadcast) MPI_Bcast(output.data(), count, MPI_FLOAT, 0, MPI_COMM_WORLD);
    if (kind == CallKind::allgather)
      MPI_Allgather(input.data(), count, MPI_FLOAT, output.data(), count, MPI_FLOAT, MPI_COMM_WORLD);
    if (kind == CallKind::reducescatter)
      MPI_Reduce_scatter_block(input.data(), output.data(), count / size, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    if (kind == CallKind::alltoall)
      MPI_Alltoall(input.data(), count / size, MPI_FLOAT, output.data(), count / size, MPI_FLOAT, MPI_COMM_WORLD);
  };
  const auto take_maximum = [](double& value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  };
  for (const char* work : works) measure(work, {rank, size, [] { MPI_Barrier(MPI_COMM_WORLD); }, run, take_maximum});
  MPI_Finalize();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(std::span<char*>)> ways = {{"libhvd", through_libhvd},
                                                                  {"mpi", through_plain_mpi}};
  ways.at(argc > 1 ? argv[1] : "")({argv + 2, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
