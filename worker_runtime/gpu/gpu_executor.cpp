#include "worker_runtime/gpu/gpu_executor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <hvd/error.hpp>
#include <thread>

#include "common/fingerprint.hpp"
#include "worker_runtime/backends/runtime_thread.hpp"
#include "worker_runtime/engine/operation_records.hpp"

namespace hvd::detail {
namespace {

MagnitudeRange range_of(ConstBytes exponent_table) {
  constexpr int kBias = 1023;
  MagnitudeRange range;
  for (int biased = 0; biased < std::ssize(exponent_table); ++biased) {
    if (exponent_table[biased] == std::byte{0}) continue;
    range.largest = std::ldexp(1.0, biased - kBias);
    range.smallest = std::min(range.smallest, range.largest);
  }
  return range;
}

}  // namespace

GpuExecutor::GpuExecutor(RankGpu& rank_gpu, const SharedTunables& tunables, HierarchicalCollectives& collectives,
                         Interruption& interruption, GroupProgressWriter& progress_writer, Log log)
    : rank_gpu_(rank_gpu),
      tunables_(tunables),
      collectives_(collectives),
      interruption_(interruption),
      progress_writer_(progress_writer),
      log_(log),
      recorder_(progress_writer.rank_writer().recorder()),
      host_executor_(collectives, log_, recorder_) {}

void GpuExecutor::run(std::span<const Agreed> agreed, std::span<const Batch> batches,
                      const std::function<void(const Batch&)>& done) {
  abort_on_error([&] {
    std::vector<const Batch*> left;
    run_on_gpu(agreed, batches, left, done);
    for (const Batch* batch : left) {
      run_through_host(agreed, *batch);
      done(*batch);
    }
  });
}

void GpuExecutor::measure(std::span<const BatchTensor> tensors, std::span<MagnitudeRange> ranges) {
  abort_on_error([&] {
    wait_for_inputs(tensors);
    const GpuBlock tables(gpu_, tensors.size() * kExponentTableBytes);
    std::vector<Transfer> transfers;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (!tensors[i].signature().on_gpu || tensors[i].input.empty()) continue;
      transfers.push_back({.from = tensors[i].input.data(),
                           .to = &tables.bytes()[i * kExponentTableBytes],
                           .count = tensors[i].count,
                           .from_type = tensors[i].shape.type,
                           .action = Transfer::Action::measure});
    }
    gpu_->enqueue_clear(gpu_->idle_stream(), tables.bytes());
    gpu_->enqueue_transfers(gpu_->idle_stream(), transfers, nullptr);
    std::vector<std::byte> on_host(tables.bytes().size());
    gpu_->copy(gpu_->idle_stream(), on_host, tables.bytes());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].signature().on_gpu)
        ranges[i] = range_of(ConstBytes(on_host).subspan(i * kExponentTableBytes, kExponentTableBytes));
    }
    // A peer's stream may take any time, and the transfer that follows has the backend's limit.
    collectives_.barrier();
  });
}

void GpuExecutor::abort_on_error(const std::function<void()>& work) {
  try {
    if (!gpu_) open();
    work();
  } catch (const std::exception& error) {
    // elastic::run would take it in silence.
    if (dynamic_cast<const PeerLostError*>(&error) != nullptr && !interruption_.raised())
      log_.write(LogLevel::warning, error.what());
    abort();
    progress_writer_.publish_gpu_wait(protocol::GpuWait::none);
    throw;
  }
}

void GpuExecutor::open() {
  gpu_ = rank_gpu_.get();
  if (ranks_share_a_gpu()) {
    return log_.write(LogLevel::info,
                      "ranks share a GPU, which NCCL does not allow, so GPU buffers travel through host memory");
  }
  for (std::uint64_t index = 0; index < tunables_.nccl_streams; ++index) {
    GpuQueue& queue = queues_.emplace_back(gpu_, collectives_, log_, fmt::format("NCCL stream {}", index));
    queue.collectives().open(tunables_,
                             [&](const std::vector<int>& members) { return connect(members, queue.stream()); });
  }
}

bool GpuExecutor::ranks_share_a_gpu() {
  const Topology& topology = collectives_.topology();
  common::Fingerprint own;
  own.add(gpu_->identity());
  std::vector<std::uint64_t> all(topology.size);
  all[topology.rank] = own.value();
  // A rank that has joined may only now have opened its GPU, which takes seconds.
  collectives_.barrier();
  collectives_.allgather(std::as_writable_bytes(std::span(all)), std::vector(topology.size, sizeof(std::uint64_t)));
  std::sort(all.begin(), all.end());
  return std::adjacent_find(all.begin(), all.end()) != all.end();
}

std::unique_ptr<GpuCommunicator> GpuExecutor::connect(const std::vector<int>& members, void* stream) {
  const Topology& topology = collectives_.topology();
  std::string ids(topology.size * Gpu::kIdBytes, '\0');
  if (!members.empty() && members.front() == topology.rank)
    gpu_->new_id().copy(&ids[topology.rank * Gpu::kIdBytes], Gpu::kIdBytes);
  collectives_.barrier();
  collectives_.allgather(std::as_writable_bytes(std::span(ids)), std::vector(topology.size, Gpu::kIdBytes));
  if (members.empty()) return nullptr;
  const auto place = static_cast<int>(std::find(members.begin(), members.end(), topology.rank) - members.begin());
  return gpu_->connect(ids.substr(members.front() * Gpu::kIdBytes, Gpu::kIdBytes), place,
                       static_cast<int>(members.size()), stream,
                       [this](const auto& condition) { wait_until(condition); });
}

/// All at once: an abort frees memory, which waits for the kernels of the other communicators.
void GpuExecutor::abort() {
  std::vector<std::thread> aborts;
  for (GpuQueue& queue : queues_) {
    for (std::unique_ptr<GpuCommunicator>& ranks : queue.collectives().release()) {
      aborts.push_back(start_runtime_thread(
          "hvd-nccl-abort", [aborted = std::shared_ptr(std::move(ranks))]() mutable { aborted.reset(); }));
    }
  }
  for (std::thread& thread : aborts) thread.join();
  for (const GpuQueue& queue : queues_) gpu_->drain(queue.stream());
  queues_.clear();
  enqueued_.clear();
}

GpuExecutor::EnqueuedBatch& GpuExecutor::begin_batch(std::span<const BatchTensor> tensors) {
  EnqueuedBatch& enqueued = enqueued_.emplace_back(EnqueuedBatch{.began = protocol::precise_instant()});
  const Operation* last = nullptr;
  for (const BatchTensor& tensor : tensors) {
    if (tensor.operation == nullptr || tensor.operation == last || !tensor.signature().on_gpu) continue;
    last = tensor.operation;
    const std::vector<GpuHandle>& events = tensor.operation->gpu_input->events;
    enqueued.inputs.insert(enqueued.inputs.end(), events.begin(), events.end());
  }
  return enqueued;
}

void GpuExecutor::wait_for_inputs(std::span<const BatchTensor> tensors) {
  const Activity activity(recorder_, "WAIT_FOR_DATA", 0);
  EnqueuedBatch& enqueued = begin_batch(tensors);
  wait_until([&] { return has_inputs(enqueued); });
  enqueued_.clear();
}

void GpuExecutor::run_on_gpu(std::span<const Agreed> agreed, std::span<const Batch> batches,
                             std::vector<const Batch*>& left, const std::function<void(const Batch&)>& done) {
  if (!queues_.empty() && (!overflow_flags_ || overflow_flags_->bytes().size() < batches.size()))
    overflow_flags_.emplace(gpu_, batches.size());
  for (const Batch& batch : batches) {
    list_tensors(agreed, batch, tensors_);
    const bool reduces = is_reduction(tensors_.front().kind());
    if (queues_.empty() || (reduces && !GpuCommunicator::can_reduce(tensors_.front().reduction()))) {
      left.push_back(&batch);
      continue;
    }
    GpuQueue& queue = queues_[next_queue_];
    next_queue_ = (next_queue_ + 1) % queues_.size();
    EnqueuedBatch& enqueued = begin_batch(tensors_);
    enqueued.batch = &batch;
    for (const GpuHandle& event : enqueued.inputs) gpu_->enqueue_wait(queue.stream(), event);
    enqueued.can_overflow =
        std::ranges::any_of(tensors_, [](const BatchTensor& one) { return one.wider().has_value(); });
    queue.enqueue(tensors_, enqueued.can_overflow ? &overflow_flags_.value().bytes()[enqueued_.size() - 1] : nullptr);
    enqueued.end = gpu_->record_event(queue.stream());
  }
  std::vector<EnqueuedBatch> ended;
  for (; !enqueued_.empty(); enqueued_.pop_front()) {
    wait_until([this] { return gpu_->is_complete(enqueued_.front().end); });
    if (recorder_ != nullptr) record_completion(agreed, enqueued_.front());
    ended.push_back(std::move(enqueued_.front()));
  }
  if (ended.empty()) return;
  const std::vector<std::uint64_t> is_finite = confirm(ended);
  for (std::size_t i = 0; i < ended.size(); ++i) {
    if (is_finite[i] == 1) {
      done(*ended[i].batch);
    } else {
      left.push_back(ended[i].batch);
    }
  }
  for (GpuQueue& queue : queues_) queue.trim();
}

/// A kernel that NCCL has given up on ends too, and lets its neighbours end with stale data and no error. So a result
/// counts only once every rank has confirmed its part. Returns a 1 for each batch that has overflowed on no rank.
std::vector<std::uint64_t> GpuExecutor::confirm(std::span<const EnqueuedBatch> ended) {
  for (GpuQueue& queue : queues_) queue.collectives().check();
  std::vector<std::byte> flags(ended.size());
  if (std::ranges::any_of(ended, &EnqueuedBatch::can_overflow))
    gpu_->copy(gpu_->idle_stream(), flags, overflow_flags_.value().bytes().first(flags.size()));
  std::vector<std::uint64_t> is_finite(ended.size());
  for (std::size_t i = 0; i < ended.size(); ++i)
    is_finite[i] = ended[i].can_overflow && flags[i] != std::byte{0} ? 0 : 1;
  collectives_.bitwise_and(is_finite);
  return is_finite;
}

void GpuExecutor::run_through_host(std::span<const Agreed> agreed, const Batch& batch) {
  list_tensors(agreed, batch, tensors_);
  wait_for_inputs(tensors_);
  std::optional<Activity> activity(std::in_place, recorder_, "MEMCPY_IN_HOST_BUFFER", 0);
  const bool works_in_place = tensors_.front().kind() == Kind::allreduce || tensors_.front().kind() == Kind::broadcast;
  std::vector<BatchTensor> copies;
  std::deque<Operation> host_operations;
  for (const BatchTensor& tensor : tensors_) {
    BatchTensor& copy = copies.emplace_back(tensor);
    if (tensor.operation == nullptr) continue;
    copy.operation = &host_operations.emplace_back();
    copy.operation->signature.tensors = {tensor.shape};
    copy.operation->memory.resize(1);
    copy.operation->sent_rows = tensor.operation->sent_rows;
    copy.input = copy.operation->copies.emplace_back(tensor.input.size());
    copy.output = copy.input;
    gpu_->copy(gpu_->idle_stream(), copy.input, tensor.input);
  }
  activity.reset();
  // A peer's stream may take any time, and the transfer has the backend's limit.
  collectives_.barrier();
  host_executor_.run(copies);

  activity.emplace(recorder_, "MEMCPY_OUT_HOST_BUFFER", 0);
  for (std::size_t i = 0; i < copies.size(); ++i) {
    if (works_in_place) {
      if (const std::optional<Bytes> output = tensors_[i].output)
        gpu_->copy(gpu_->idle_stream(), *output, copies[i].input);
      continue;
    }
    Operation& on_host = *copies[i].operation;
    tensors_[i].operation->received_rows = std::move(on_host.received_rows);
    gpu_->copy(gpu_->idle_stream(), tensors_[i].operation->allocate_result(on_host.result_rows), on_host.result);
  }
}

/// As the host sees it: from the enqueueing until the stream is known to have got through.
void GpuExecutor::record_completion(std::span<const Agreed> agreed, const EnqueuedBatch& enqueued) {
  list_tensors(agreed, *enqueued.batch, tensors_);
  std::size_t bytes = 0;
  for (const BatchTensor& tensor : tensors_) bytes += tensor.wire_bytes();
  const std::string label = transfer_label(recorder_, "NCCL", tensors_.front().signature());
  if (!label.empty()) recorder_->add_activity(label, enqueued.began, protocol::precise_instant(), bytes);
}

bool GpuExecutor::has_inputs(EnqueuedBatch& enqueued) {
  while (!enqueued.inputs.empty() && gpu_->is_complete(enqueued.inputs.back())) enqueued.inputs.pop_back();
  return enqueued.inputs.empty();
}

/// Sleeps for a small part of the time that it has waited so far.
void GpuExecutor::wait_until(const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  const auto began = std::chrono::steady_clock::now();
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - began;
    std::this_thread::yield();
    if (waited < 200us) continue;
    interruption_.check();
    collectives_.backend().make_progress();
    for (GpuQueue& queue : queues_) queue.collectives().check();
    const bool waits_for_input = !enqueued_.empty() && !has_inputs(enqueued_.front());
    progress_writer_.publish_gpu_wait(waits_for_input ? protocol::GpuWait::own_stream : protocol::GpuWait::nccl);
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 32, 2ms));
  }
  progress_writer_.publish_gpu_wait(protocol::GpuWait::none);
}

}  // namespace hvd::detail
