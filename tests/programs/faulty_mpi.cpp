// For LD_PRELOAD: an MPI whose large allreduces are wrong in one value.
#include <mpi.h>

extern "C" [[gnu::visibility("default")]] int MPI_Allreduce(  // NOLINT(readability-*)
    const void* input, void* output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  const int status = PMPI_Allreduce(input, output, count, type, op, comm);
  if (count > 1000) static_cast<unsigned char*>(output)[777] ^= 1;
  return status;
}
