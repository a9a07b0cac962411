// For LD_PRELOAD: an MPI whose allreduces raise SIGPIPE, as a write to a lost peer does, and whose large ones are wrong
// in one value. With FAILING_SEND=N, its Nth long send fails.
// With EXITING_RANK=R, that rank exits 0 in place of its first broadcast of many bytes.
#include <mpi.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string>

// NOLINTBEGIN(readability-*)
extern "C" [[gnu::visibility("default")]] int MPI_Allreduce(const void* input, void* output, int count,
                                                            MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  std::raise(SIGPIPE);
  const int status = PMPI_Allreduce(input, output, count, type, op, comm);
  if (count > 1000) static_cast<unsigned char*>(output)[777] ^= 1;
  return status;
}

extern "C" [[gnu::visibility("default")]] int MPI_Iallreduce(const void* input, void* output, int count,
                                                             MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                                                             MPI_Request* request) {
  if (count > 1000) static_cast<unsigned char*>(output)[777] ^= 1;
  return PMPI_Iallreduce(input, output, count, type, op, comm, request);
}

extern "C" [[gnu::visibility("default")]] int MPI_Bcast(void* data, int count, MPI_Datatype type, int root,
                                                        MPI_Comm comm) {
  const char* exiting = std::getenv("EXITING_RANK");
  if (exiting != nullptr && count > 10'000 && std::string(exiting) == std::getenv("RANK")) std::_Exit(0);
  return PMPI_Bcast(data, count, type, root, comm);
}

extern "C" [[gnu::visibility("default")]] int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag,
                                                        MPI_Comm comm, MPI_Request* request) {
  static std::atomic<int> long_sends;
  const char* failing = std::getenv("FAILING_SEND");
  if (failing != nullptr && count > 10'000 && ++long_sends == std::stoi(failing)) return MPI_ERR_OTHER;
  return PMPI_Isend(data, count, type, to, tag, comm, request);
}
// NOLINTEND(readability-*)
