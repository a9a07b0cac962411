#pragma once

#include "worker_runtime/backends/mpi/mpi_library.hpp"

namespace hvd::detail {

/// Each rank sends its own bytes to each other rank, in point-to-point messages. MPI_Alltoallv will not do: no rank
/// knows whether another's offsets would overflow its ints.
class DirectExchange : common::NonMovable {
 public:
  /// No other message on the communicator may have the tag. All ranks give the same `message_bytes`.
  DirectExchange(MpiLibrary& library, MPI_Comm comm, int tag, int rank, std::size_t message_bytes)
      : library_(library), comm_(comm), tag_(tag), rank_(rank), message_bytes_(message_bytes) {}

  /// Both are by rank. This rank's own bytes are copied.
  void run(std::vector<ConstBytes> outgoing, std::span<const Bytes> incoming);

 private:
  /// Takes one message off each peer's bytes.
  void begin_sends(std::span<ConstBytes> outgoing, std::vector<MPI_Request>& requests);

  MpiLibrary& library_;
  MPI_Comm comm_;
  int tag_;
  std::size_t rank_;
  std::size_t message_bytes_;
};

}  // namespace hvd::detail
