#pragma once

#include <hvd/call.hpp>

#include "worker_runtime/engine/operation.hpp"
#include "worker_runtime/gpu/rank_gpu.hpp"

namespace hvd::detail {

/// An invalid collective gets a `call_error`, and is still submitted, so that all ranks fail together. An invalid send
/// or recv throws UsageError. Call it on the caller's thread, whose per-thread stream no other could name.
std::shared_ptr<Operation> make_operation(const CallView& call, int rank, int size, RankGpu& gpu);

}  // namespace hvd::detail
