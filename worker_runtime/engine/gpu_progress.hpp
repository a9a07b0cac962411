#pragma once

#include <chrono>
#include <mutex>

#include "worker_runtime/engine/pending_operations.hpp"
#include "worker_runtime/engine/round_runner.hpp"

namespace hvd::detail {

/// An engine's rules for operations that are in GPU streams: when a round is due for them, whether the program's
/// streams may wait for them, and how they fail. The engine's mutex guards it, and `lock` holds that.
class GpuProgress : common::NonMovable {
 public:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;

  GpuProgress(GpuExecutor& gpu, PendingOperations& pending, GroupProgressWriter& progress_writer, Log log)
      : gpu_(gpu), pending_(pending), progress_writer_(progress_writer), log_(log) {}

  /// It takes effect once all ranks have heard of it, since they then abort no transfer.
  void ask_for_stream_waits() { wants_stream_waits_ = true; }
  bool can_streams_wait_for(const Operation& operation) const {
    return operation.is_enqueued && may_streams_wait_ && !is_failing_ && !operation.result_error;
  }

  /// While the GPU has unconfirmed rounds. `for_queued` is when one would be due without them.
  Clock::time_point next_round_due(Clock::time_point for_queued, Clock::duration cycle);

  // The rest is for the thread that drives.

  /// Before a round, which would only confirm nothing while the host waits for the end of an earlier one.
  void wait_for_awaited_round(Lock& lock);
  GpuVote vote() const {
    return {.streams_wait = wants_stream_waits_, .host_waits = pending_.host_waits_for_unagreed()};
  }
  void on_negotiated(const Round& round) { may_streams_wait_ |= round.gpu.streams_wait; }
  void on_executed(const Round& round);
  /// May end the process.
  void abort(Lock& lock, std::string_view reason, bool is_peer_lost);

 private:
  GpuExecutor& gpu_;
  PendingOperations& pending_;
  GroupProgressWriter& progress_writer_;
  Log log_;
  Clock::time_point check_due_;
  bool wants_stream_waits_ = false;
  bool may_streams_wait_ = false;
  bool is_failing_ = false;
};

}  // namespace hvd::detail
