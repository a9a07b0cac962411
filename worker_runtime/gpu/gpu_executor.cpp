#include "worker_runtime/gpu/gpu_executor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <hvd/error.hpp>
#include <thread>

#include "common/fingerprint.hpp"
#include "worker_runtime/backends/runtime_thread.hpp"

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

std::vector<GpuHandle> input_events(std::span<const BatchTensor> tensors) {
  std::vector<GpuHandle> all;
  const Operation* last = nullptr;
  for (const BatchTensor& tensor : tensors) {
    if (tensor.operation == nullptr || tensor.operation == last || !tensor.signature().on_gpu) continue;
    last = tensor.operation;
    const std::vector<GpuHandle>& events = tensor.operation->gpu_input->events;
    all.insert(all.end(), events.begin(), events.end());
  }
  return all;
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

void GpuExecutor::run(std::span<const Agreed> agreed, std::span<const Batch> batches, const OnBatch& done) {
  if (!gpu_) open();
  std::vector<const Batch*> left;
  bool has_round = false;
  for (const Batch& batch : batches) {
    list_tensors(agreed, batch, tensors_);
    const bool reduces = is_reduction(tensors_.front().kind());
    if (queues_.empty() || (reduces && !GpuCommunicator::can_reduce(tensors_.front().reduction()))) {
      left.push_back(&batch);
      continue;
    }
    if (!std::exchange(has_round, true)) rounds_.begin_round(agreed);
    enqueue(batch);
  }
  for (GpuQueue& queue : queues_) queue.trim();
  for (const Batch* batch : left) {
    run_through_host(agreed, *batch);
    done(agreed, *batch);
  }
}

void GpuExecutor::measure(std::span<const BatchTensor> tensors, std::span<MagnitudeRange> ranges) {
  if (!gpu_) open();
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
  gpu_->enqueue_transfers(gpu_->idle_stream(), transfers);
  const std::shared_ptr<const Bytes> on_host = gpu_->borrow_staging(tables.bytes().size());
  gpu_->copy(gpu_->idle_stream(), *on_host, tables.bytes());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].signature().on_gpu)
      ranges[i] = range_of(on_host->subspan(i * kExponentTableBytes, kExponentTableBytes));
  }
  // A peer's stream may take any time, and the transfer that follows has the backend's limit.
  collectives_.barrier();
}

bool GpuExecutor::only_enqueues(const Signature& signature) const {
  if (queues_.empty() || signature.compression != Compression::none || transfer_kind(signature.kind) == Kind::alltoall)
    return false;
  return !is_reduction(signature.kind) || std::ranges::all_of(signature.tensors, [&](const TensorShape& tensor) {
    return GpuCommunicator::can_reduce({wire_for(tensor.type, signature.op, Compression::none).type, signature.op});
  });
}

bool GpuExecutor::is_busy() noexcept try {
  return !rounds_.empty() && !rounds_.has_ended(*gpu_, rounds_.last_number());
} catch (const std::exception&) {
  return false;
}

std::size_t GpuExecutor::count_ended() {
  if (rounds_.empty()) return 0;
  const std::size_t ended = rounds_.count_ended(*gpu_);
  check_communicators();
  progress_writer_.publish_gpu_wait(rounds_.cause_of_wait(*gpu_));
  return ended;
}

void GpuExecutor::wait_for_round(std::uint64_t number, const std::function<bool()>& gives_up) {
  wait_until([&] { return rounds_.has_ended(*gpu_, number) || gives_up(); }, protocol::GpuWait::none);
}

void GpuExecutor::confirm(std::size_t count, const OnBatch& done) { rounds_.confirm(*gpu_, count, done); }

void GpuExecutor::confirm_all(const OnBatch& done) {
  if (rounds_.empty()) return;
  wait_for_round(rounds_.last_number(), [] { return false; });
  const std::size_t all = count_ended();
  collectives_.barrier();
  confirm(all, done);
}

bool GpuExecutor::has_ended_well(std::chrono::milliseconds time) noexcept try {
  if (rounds_.empty()) return true;
  const auto deadline = std::chrono::steady_clock::now() + time;
  while (!rounds_.has_ended(*gpu_, rounds_.last_number())) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    check_communicators();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  check_communicators();
  return true;
} catch (const std::exception&) {
  return false;
}

void GpuExecutor::open() {
  gpu_ = rank_gpu_.get();
  if (ranks_share_a_gpu()) {
    return log_.write(LogLevel::info,
                      "ranks share a GPU, which NCCL does not allow, so GPU buffers travel through host memory");
  }
  GpuHandle* last_transfer = tunables_.nccl_streams > 1 && !gpu_->nccl_orders_launches() ? &last_transfer_ : nullptr;
  for (std::uint64_t index = 0; index < tunables_.nccl_streams; ++index) {
    GpuQueue& queue =
        queues_.emplace_back(gpu_, collectives_, log_, fmt::format("NCCL stream {}", index), last_transfer);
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
                       {[this](const auto& condition) { wait_until(condition, protocol::GpuWait::nccl); },
                        [this](const std::string& text) { log_.write(LogLevel::warning, text); }, interruption_});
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
  rounds_.clear();
  progress_writer_.publish_gpu_wait(protocol::GpuWait::none);
}

/// `tensors_` are the batch's.
void GpuExecutor::enqueue(const Batch& batch) {
  GpuQueue& queue = queues_[next_queue_];
  next_queue_ = (next_queue_ + 1) % queues_.size();
  EnqueuedRounds::EnqueuedBatch enqueued{batch, input_events(tensors_)};
  for (const GpuHandle& event : enqueued.inputs) gpu_->enqueue_wait(queue.stream(), event);
  if (recorder_ != nullptr) enqueued.begin = gpu_->record_timed_event(queue.stream());
  queue.enqueue(tensors_);
  enqueued.end = recorder_ != nullptr ? gpu_->record_timed_event(queue.stream()) : gpu_->record_event(queue.stream());
  rounds_.add(std::move(enqueued));
}

void GpuExecutor::wait_for_inputs(std::span<const BatchTensor> tensors) {
  const Activity activity(recorder_, "WAIT_FOR_DATA", 0);
  std::vector<GpuHandle> events = input_events(tensors);
  wait_until([&] { return have_happened(*gpu_, events); }, protocol::GpuWait::own_stream);
}

void GpuExecutor::run_through_host(std::span<const Agreed> agreed, const Batch& batch) {
  list_tensors(agreed, batch, tensors_);
  wait_for_inputs(tensors_);
  std::optional<Activity> activity(std::in_place, recorder_, "MEMCPY_IN_HOST_BUFFER", 0);
  const bool works_in_place = tensors_.front().kind() == Kind::allreduce || tensors_.front().kind() == Kind::broadcast;
  std::size_t total = 0;
  for (const BatchTensor& tensor : tensors_) total += aligned_for_transfer(tensor.input.size());
  const std::shared_ptr<const Bytes> staged_inputs = gpu_->borrow_staging(total);
  Bytes rest = *staged_inputs;
  std::vector<BatchTensor> copies;
  std::deque<Operation> host_operations;
  std::vector<std::shared_ptr<const Bytes>> staged_results;
  for (const BatchTensor& tensor : tensors_) {
    BatchTensor& copy = copies.emplace_back(tensor);
    if (tensor.operation == nullptr) continue;
    copy.operation = &host_operations.emplace_back();
    copy.operation->signature.tensors = {tensor.shape};
    copy.operation->memory.resize(1);
    copy.operation->sent_rows = tensor.operation->sent_rows;
    copy.operation->allocate = [&, row_bytes = tensor.shape.row_bytes()](std::span<const std::size_t> shape) {
      return staged_results.emplace_back(gpu_->borrow_staging(shape.front() * row_bytes))->data();
    };
    copy.input = take_front(rest, aligned_for_transfer(tensor.input.size())).first(tensor.input.size());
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

void GpuExecutor::check_communicators() {
  for (GpuQueue& queue : queues_) queue.collectives().check();
}

/// Sleeps for a small part of the time that it has waited so far. An earlier round that has not ended is published in
/// place of the cause.
void GpuExecutor::wait_until(const std::function<bool()>& condition, protocol::GpuWait cause) {
  using namespace std::chrono_literals;
  const auto began = std::chrono::steady_clock::now();
  bool has_published = false;
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - began;
    std::this_thread::yield();
    if (waited < 200us) continue;
    interruption_.check();
    collectives_.backend().make_progress();
    check_communicators();
    const protocol::GpuWait earlier = rounds_.cause_of_wait(*gpu_);
    progress_writer_.publish_gpu_wait(earlier != protocol::GpuWait::none ? earlier : cause);
    has_published = true;
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 64, 200us));
  }
  if (has_published) progress_writer_.publish_gpu_wait(rounds_.cause_of_wait(*gpu_));
}

}  // namespace hvd::detail
