// For LD_PRELOAD: an MPI whose allreduces raise SIGPIPE, as a write to a lost peer does, and whose large ones are wrong
// in one value. It tells the timer slack that its calls get.
#include <mpi.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdio>

namespace {

void tell_slack(const char* call) { std::fprintf(stderr, "slack in %s: %d\n", call, ::prctl(PR_GET_TIMERSLACK)); }

}  // namespace

// NOLINTBEGIN(readability-*)
extern "C" [[gnu::visibility("default")]] int MPI_Init_thread(int* argc, char*** argv, int wanted, int* level) {
  tell_slack("MPI_Init_thread");
  return PMPI_Init_thread(argc, argv, wanted, level);
}

extern "C" [[gnu::visibility("default")]] int MPI_Comm_dup(MPI_Comm comm, MPI_Comm* copy) {
  tell_slack("MPI_Comm_dup");
  return PMPI_Comm_dup(comm, copy);
}

extern "C" [[gnu::visibility("default")]] int MPI_Finalize() {
  tell_slack("MPI_Finalize");
  return PMPI_Finalize();
}

extern "C" [[gnu::visibility("default")]] int MPI_Allreduce(const void* input, void* output, int count,
                                                            MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  std::raise(SIGPIPE);
  const int status = PMPI_Allreduce(input, output, count, type, op, comm);
  if (count > 1000) static_cast<unsigned char*>(output)[777] ^= 1;
  return status;
}
// NOLINTEND(readability-*)
