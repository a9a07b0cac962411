// An MPI program that knows nothing of hvdrun. With "abort" the last rank aborts; with "wait" all stay for good.
// With "desert" the last exits 0 while the others wait for it; with "linger" none finalises, and rank 0 reads its
// input.
#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm neighbours = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &neighbours);
  int on_host = 0;
  MPI_Comm_size(neighbours, &on_host);
  int* cell = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, neighbours, &cell, &window);
  int total = rank + 1;
  MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  std::printf("rank=%d size=%d on_host=%d total=%d cpus=%d\n", rank, size, on_host, total, CPU_COUNT(&cpus));
  std::fflush(stdout);

  if (mode == "abort" && rank == size - 1) MPI_Abort(MPI_COMM_WORLD, 42);
  if (mode == "desert" && rank == size - 1) return 0;
  if (mode == "desert") MPI_Barrier(MPI_COMM_WORLD);
  if (mode == "linger") return rank == 0 && std::getchar() != EOF ? 1 : 0;
  if (mode == "wait") pause();
  MPI_Win_free(&window);
  return MPI_Finalize();
}
