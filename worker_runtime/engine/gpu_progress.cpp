#include "worker_runtime/engine/gpu_progress.hpp"

#include <fmt/core.h>

namespace hvd::detail {
namespace {

using namespace std::chrono_literals;

/// A rank in a round sees no error of NCCL's, and no end of its GPU's work. So while any is unconfirmed, all ranks come
/// to a round at least this often.
constexpr auto kGpuCheckInterval = 100ms;
/// After a failure. A transfer may still end well, as when a rank has left only after its own part.
constexpr auto kTimeForLastTransfers = 5s;

}  // namespace

/// While the GPU is at earlier rounds, a small one would gain nothing, and cost a call of NCCL.
GpuProgress::Clock::time_point GpuProgress::next_round_due(Clock::time_point for_queued, Clock::duration cycle) {
  const Backlog backlog = pending_.backlog();
  if (backlog.awaited_gpu_round) return {};
  if (backlog.unagreed == 0) return check_due_;
  if (!backlog.can_grow || !gpu_.is_busy()) return std::min(for_queued, check_due_);
  return std::min(Clock::now() + std::max<Clock::duration>(cycle, 100us), check_due_);
}

void GpuProgress::wait_for_awaited_round(Lock& lock) {
  const Backlog backlog = pending_.backlog();
  if (backlog.unagreed > 0 || !backlog.awaited_gpu_round) return;
  lock.unlock();
  gpu_.wait_for_round(*backlog.awaited_gpu_round, [&] {
    const Lock again(*lock.mutex());
    return pending_.has_queued() || Clock::now() >= check_due_;
  });
  lock.lock();
}

void GpuProgress::on_executed(const Round& round) {
  for (const Agreed& agreed : round.agreed) {
    Operation* operation = operation_of(agreed);
    if (operation == nullptr || operation->done) continue;
    pending_.mark_enqueued(*operation);
    // That host needs this rank's confirmation.
    if (round.gpu.host_waits) operation->needed = Stage::done;
  }
  if (round.gpu.ended_rounds > 0) pending_.restart_enqueued_clocks();
  if (gpu_.has_unconfirmed()) check_due_ = Clock::now() + kGpuCheckInterval;
}

/// An abort lets the streams that wait for a transfer go on with wrong values, on this rank and on its neighbours, and
/// no error reaches a program that then saves them. Where any rank's streams wait, the process therefore ends instead.
void GpuProgress::abort(Lock& lock, std::string_view reason, bool is_peer_lost) {
  is_failing_ = true;
  const auto is_left = [](const OperationPtr& operation) { return operation->is_left_to_stream.load(); };
  const bool streams_may_wait =
      gpu_.must_survive_failures() ? std::ranges::any_of(pending_.collectives(), is_left) : may_streams_wait_;
  lock.unlock();
  if (streams_may_wait && !gpu_.has_ended_well(kTimeForLastTransfers)) {
    lock.lock();
    const auto oldest = std::ranges::min_element(pending_.collectives(), {}, [](const OperationPtr& operation) {
      return operation->gpu_round - 1;  // One without a round comes last.
    });
    const bool has_any = oldest != pending_.collectives().end();
    if (has_any && is_peer_lost) progress_writer_.note_peer_lost(**oldest);
    log_.write(LogLevel::fatal,
               fmt::format("{}: {}. Exiting with status 1, since the GPU would go on with wrong values",
                           has_any ? describe(**oldest) : "a collective", reason));
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
  gpu_.abort();
  lock.lock();
}

}  // namespace hvd::detail
