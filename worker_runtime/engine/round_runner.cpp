#include "worker_runtime/engine/round_runner.hpp"

#include <fmt/core.h>

#include "worker_runtime/engine/coordinator_messages.hpp"
#include "worker_runtime/engine/operation_records.hpp"
#include "worker_runtime/kernels/compression.hpp"

namespace hvd::detail {
namespace {

Response consult_coordinator(Negotiation& negotiation, HierarchicalCollectives& collectives) {
  const std::vector<Request> own = negotiation.requests();
  std::vector<std::vector<Request>> requests;
  for (const std::string& message : gather_messages(collectives, own.empty() ? "" : encode(own)))
    requests.push_back(message.empty() ? std::vector<Request>() : decode_requests(message));
  return decode_response(
      broadcast_message(collectives, requests.empty() ? "" : encode(negotiation.decide(std::move(requests)))));
}

/// Those that ask for compression, and have a dtype that it applies to.
Batch compressible_tensors(std::span<const Agreed> agreed) {
  Batch parts;
  for (std::size_t operation = 0; operation < agreed.size(); ++operation) {
    const Decision& decision = *agreed[operation].decision;
    if (decision.signature.compression == Compression::none || !decision.error.empty()) continue;
    for (std::size_t tensor = 0; tensor < decision.signature.tensors.size(); ++tensor) {
      if (decision.signature.tensors[tensor].type >= DType::float32) parts.push_back({operation, tensor});
    }
  }
  return parts;
}

void complete_batch(std::span<const Agreed> agreed, const Batch& batch, const RoundRunner::OnDone& on_done) {
  for (const Part& part : batch) {
    Operation* operation = operation_of(agreed[part.operation]);
    if (operation == nullptr) continue;
    --operation->parts_left;
    if (operation->parts_left == 0) on_done(agreed[part.operation]);
  }
}

}  // namespace

RoundRunner::RoundRunner(HierarchicalCollectives& collectives, GpuExecutor& gpu_executor,
                         const SharedTunables& tunables, std::unique_ptr<TuningRun> tuning, const std::string& host,
                         Recorder* recorder, Log log)
    : collectives_(collectives),
      gpu_executor_(gpu_executor),
      tunables_(tunables),
      tuning_(std::move(tuning)),
      recorder_(recorder),
      log_(log),
      negotiation_(collectives.topology().rank, collectives.topology().size, tunables.cache_capacity, host),
      executor_(collectives, log, recorder),
      small_operations_(collectives, log, recorder) {}

Round RoundRunner::negotiate(std::span<OperationPtr> submitted, GpuVote gpu) {
  gpu.ended_rounds = gpu_executor_.count_ended();
  for (OperationPtr& operation : submitted) negotiation_.submit(std::move(operation));
  if (recorder_ != nullptr) recorder_->mark_cycle();
  collectives_.bitwise_and(negotiation_.ready_bits(gpu), std::exchange(attachment_, {}), attached_);
  const Negotiation::Flags flags = negotiation_.match_ready_bits();
  Round round{.had_submissions = flags.had_submissions, .gpu = flags.gpu};
  ++rounds_;
  if (flags.needs_coordinator) {
    ++coordinator_rounds_;
    Response response = consult_coordinator(negotiation_, collectives_);
    round.leaving_ranks = response.leaving_ranks;
    negotiation_.apply(std::move(response));
  }
  round.agreed = negotiation_.agreed();
  if (flags.needs_coordinator || flags.has_announcement || round.agreed.size() != 1) attached_.clear();
  if (!attached_.empty() && !small_operations_.take_inputs(*operation_of(round.agreed.front()), attached_))
    attached_.clear();
  round.needs_no_peer = !attached_.empty() && flags.gpu.ended_rounds == 0;
  retune(flags.has_announcement, round);
  return round;
}

/// Rank 0 decides in one round and announces it in the next, so all ranks plan and move each round's batches alike.
void RoundRunner::retune(bool has_announcement, Round& round) {
  if (has_announcement) {
    char* bytes = reinterpret_cast<char*>(&announcement_);
    broadcast_message(collectives_, {bytes, sizeof announcement_}).copy(bytes, sizeof announcement_);
    collectives_.change_algorithms(announcement_);
    negotiation_.set_cache_capacity(announcement_.cache ? tunables_.cache_capacity : 0);
    tunables_.fusion_bytes = announcement_.fusion_bytes;
    round.cycle_ms = announcement_.cycle_ms;
  }
  if (const auto next = tuning_ ? tuning_->observe(round.agreed) : std::nullopt) {
    announcement_ = *next;
    negotiation_.announce();
  }
}

void RoundRunner::execute(Round& round, const OnDone& on_done) {
  const auto confirmed = [&](std::span<const Agreed> agreed, const Batch& batch) {
    complete_batch(agreed, batch, on_done);
  };
  if (round.gpu.ended_rounds > 0) gpu_executor_.confirm(round.gpu.ended_rounds, confirmed);
  carry_out(round.agreed, on_done);
  if (!round.leaving_ranks.empty()) gpu_executor_.confirm_all(confirmed);
}

void RoundRunner::carry_out(std::span<Agreed> agreed, const OnDone& on_done) {
  const auto complete = [&](std::span<const Agreed> all, const Batch& batch) {
    if (recorder_ != nullptr) record_host_transfer(all, batch);
    complete_batch(all, batch, on_done);
  };
  if (recorder_ != nullptr) last_completion_ = protocol::precise_instant();
  if (!attached_.empty()) {
    small_operations_.finish(agreed.front(), attached_);
    if (recorder_ != nullptr) record_host_transfer(agreed, {Part{}});
    return on_done(agreed.front());
  }
  choose_compression(agreed);
  BatchList batches = plan_batches(agreed, executor_.fusion_limits(tunables_.fusion_bytes));
  for (const Batch& batch : batches) {
    for (const Part& part : batch) {
      if (Operation* operation = operation_of(agreed[part.operation])) ++operation->parts_left;
    }
  }
  std::vector<Batch> on_gpu;
  for (Batch& batch : batches) {
    const Decision& decision = *agreed[batch.front().operation].decision;
    if (decision.signature.on_gpu && decision.error.empty()) {
      on_gpu.push_back(std::move(batch));
      continue;
    }
    if (batch.size() == 1 && decision.error.empty() && small_operations_.is_small_reduction(decision.signature)) {
      small_operations_.run(agreed[batch.front().operation]);
    } else {
      executor_.run(agreed, batch);
    }
    complete(agreed, batch);
  }
  if (!on_gpu.empty()) gpu_executor_.run(agreed, on_gpu, complete);
}

/// One small allreduce finds the range of each tensor's values over all ranks.
void RoundRunner::choose_compression(std::span<Agreed> agreed) {
  const Batch parts = compressible_tensors(agreed);
  if (parts.empty()) return;
  std::vector<BatchTensor> tensors;
  list_tensors(agreed, parts, tensors);
  std::vector<MagnitudeRange> ranges(tensors.size());
  bool has_gpu_tensors = false;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    has_gpu_tensors |= tensors[i].signature().on_gpu;
    if (!tensors[i].signature().on_gpu) ranges[i] = magnitude_range(tensors[i].input, tensors[i].shape.type);
  }
  if (has_gpu_tensors) gpu_executor_.measure(tensors, ranges);

  for (MagnitudeRange& range : ranges) range.largest = -range.largest;
  collectives_.allreduce(std::as_writable_bytes(std::span(ranges)), {DType::float64, Op::min});
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Signature& signature = tensors[i].signature();
    std::vector<std::optional<int>>& exponents = agreed[parts[i].operation].exponents;
    exponents.resize(signature.tensors.size());
    exponents[parts[i].tensor] = choose_exponent({ranges[i].smallest, -ranges[i].largest},
                                                 {signature.compression, signature.op, collectives_.topology().size,
                                                  tensors[i].count, signature.prescale, signature.postscale});
  }
}

void RoundRunner::record_host_transfer(std::span<const Agreed> agreed, const Batch& batch) {
  const protocol::Instant now = protocol::precise_instant();
  record_transfer(*recorder_, agreed, batch, now - last_completion_);
  last_completion_ = now;
}

void RoundRunner::log_summary() const {
  log_.write(LogLevel::debug, fmt::format("closed a communicator after {} rounds, {} of them through the coordinator",
                                          rounds_, coordinator_rounds_));
  if (tuning_) tuning_->warn_if_unfinished();
}

}  // namespace hvd::detail
