// What the engine and the executors tell a Recorder.
#pragma once

#include "worker_runtime/engine/batch_tensors.hpp"
#include "worker_runtime/tracing/recorder.hpp"

namespace hvd::detail {

void record_submission(Recorder& recorder, Operation& operation);
/// Shares the time of a transfer out among its operations, by their bytes.
void record_transfer(Recorder& recorder, std::span<const Agreed> agreed, const Batch& batch, std::int64_t time);
void record_end(Recorder& recorder, const Operation& operation, protocol::Instant now, bool failed);

/// A tensor's share of a transfer's bytes in the timeline: its input as it is sent, or an allgather's result.
std::size_t transferred_bytes(const Decision& decision, ConstBytes input, std::size_t wire_bytes);
/// Horovod's name for a transfer, such as "MPI_ALLREDUCE"; empty where no timeline wants it.
std::string transfer_label(const Recorder* recorder, std::string_view medium, const Signature& signature);

}  // namespace hvd::detail
