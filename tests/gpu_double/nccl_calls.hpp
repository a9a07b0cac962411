#pragma once

#include <nccl.h>

#include <span>

#include "tests/gpu_double/mesh.hpp"

namespace gpu_double {

struct Call {
  enum Kind : std::uint8_t { kAllReduce, kReduce, kReduceScatter, kBroadcast, kAllGather, kSend, kRecv } kind;
  const void* input;
  void* output;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;
  int peer = 0;  ///< Or root.

  /// Equal for calls that match.
  std::string text() const;
};

/// One group of calls, as a stream's task.
void carry_out(std::span<const Call> calls, Mesh& mesh, int rank, int size);

}  // namespace gpu_double
