// usage: collective_speed libhvd|mpi COLLECTIVE:KIBIBYTES...
// Prints each work's median time on the slowest rank, in microseconds. The size is that of a rank's larger buffer, and
// the result goes into memory that is there already.
#include "ranks.hpp"

namespace {

using hvd::CallKind;
using Floats = std::span<float>;

void measure(const std::string& work, const Ranks& ranks, const std::function<void(CallKind, Floats, Floats)>& run) {
  const std::map<std::string, CallKind> kinds = {{"broadcast", CallKind::broadcast},
                                                 {"allgather", CallKind::allgather},
                                                 {"reducescatter", CallKind::reducescatter},
                                                 {"alltoall", CallKind::alltoall}};
  const CallKind kind = kinds.at(work.substr(0, work.find(':')));
  const std::size_t count = std::stoul(work.substr(work.find(':') + 1)) * 256;
  std::vector<float> input(kind == CallKind::allgather ? count / ranks.size : count, 1);
  std::vector<float> output(kind == CallKind::reducescatter ? count / ranks.size : count);
  const Floats result = kind == CallKind::broadcast && ranks.rank == 0 ? input : output;
  const double time = ranks.time(std::clamp<std::size_t>((std::size_t{1} << 25) / count, 7, 501),
                                 [&] { run(kind, kind == CallKind::broadcast ? result : input, result); });
  const auto expected = static_cast<float>(kind == CallKind::reducescatter ? ranks.size : 1);
  if (std::ranges::count(result, expected) != std::ssize(result)) throw std::runtime_error("a wrong result");
  ranks.print(work, ranks.combine(time, hvd::Op::max));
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
  for (const char* work : works) measure(work, ranks_of(world), run);
}

void measure_plain_mpi(std::span<char*> works, const Ranks& ranks) {
  const auto run = [size = ranks.size](CallKind kind, Floats input, Floats output) {
    const auto count = static_cast<int>(input.size());
    if (kind == CallKind::broadcast) MPI_Bcast(output.data(), count, MPI_FLOAT, 0, MPI_COMM_WORLD);
    if (kind == CallKind::allgather)
      MPI_Allgather(input.data(), count, MPI_FLOAT, output.data(), count, MPI_FLOAT, MPI_COMM_WORLD);
    if (kind == CallKind::reducescatter)
      MPI_Reduce_scatter_block(input.data(), output.data(), count / size, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    if (kind == CallKind::alltoall)
      MPI_Alltoall(input.data(), count / size, MPI_FLOAT, output.data(), count / size, MPI_FLOAT, MPI_COMM_WORLD);
  };
  for (const char* work : works) measure(work, ranks, run);
}

void through_plain_mpi(std::span<char*> works) { with_plain_mpi(std::bind_front(measure_plain_mpi, works)); }

}  // namespace

int main(int argc, char** argv) {
  return run_way(argc, argv, {{"libhvd", through_libhvd}, {"mpi", through_plain_mpi}});
}
