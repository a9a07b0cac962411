#include "worker_runtime/gpu/gpu_executor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <hvd/error.hpp>
#include <thread>

#include "common/fingerprint.hpp"
#include "worker_runtime/engine/operation_records.hpp"
#include "worker_runtime/engine/quiet_thread.hpp"

namespace hvd::detail {

GpuExecutor::GpuExecutor(Setting setting, HierarchicalCollectives& collectives, Interruption& interruption,
                         GroupProgressWriter& progress_writer, Log log)
    : setting_(setting),
      collectives_(collectives),
      interruption_(interruption),
      progress_writer_(progress_writer),
      log_(std::move(log)),
      recorder_(progress_writer.rank_writer().recorder()),
      host_executor_(collectives, log_, recorder_) {}

void GpuExecutor::run(std::span<const Agreed> agreed, std::span<const Batch> batches,
                      const std::function<void(const Batch&)>& done) {
  try {
    if (!gpu_) open();
    std::vector<const Batch*> left;
    run_through_nccl(agreed, batches, left, done);
    for (const Batch* batch : left) {
      run_through_host(agreed, *batch);
      done(*batch);
    }
  } catch (const std::exception& error) {
    // elastic::run would take it in silence.
    if (dynamic_cast<const PeerLostError*>(&error) != nullptr && !interruption_.raised())
      log_.write(LogLevel::warning, error.what());
    abort();
    progress_writer_.show_gpu_wait(protocol::GpuWait::none);
    throw;
  }
}

void GpuExecutor::open() {
  gpu_ = setting_.gpu.get();
  if (do_ranks_share_a_gpu()) {
    return log_.write(LogLevel::info,
                      "ranks share a GPU, which NCCL does not allow, so GPU buffers travel through host memory");
  }
  for (std::uint64_t index = 0; index < setting_.tunables.nccl_streams; ++index) {
    GpuQueue& queue = queues_.emplace_back(gpu_, collectives_, log_, fmt::format("NCCL stream {}", index));
    queue.collectives().open(setting_.tunables, [&](std::string_view purpose, const std::vector<int>& members) {
      return connect(fmt::format("nccl/{}/{}/{}", setting_.group, index, purpose), members, queue.stream());
    });
  }
}

bool GpuExecutor::do_ranks_share_a_gpu() {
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

std::unique_ptr<GpuRanks> GpuExecutor::connect(const std::string& key, const std::vector<int>& members, void* stream) {
  const Topology& topology = collectives_.topology();
  const int root = members.empty() ? -1 : members.front();
  const std::string entry = fmt::format("{}/{}", key, root);
  std::optional<std::string> id;
  if (root == topology.rank) id = gpu_->new_id();
  if (id && setting_.store != nullptr) setting_.store->put(entry, *id);
  collectives_.barrier();
  if (setting_.store == nullptr) {
    std::string ids(topology.size * Gpu::kIdBytes, '\0');
    if (id) id->copy(&ids[root * Gpu::kIdBytes], Gpu::kIdBytes);
    collectives_.allgather(std::as_writable_bytes(std::span(ids)), std::vector(topology.size, Gpu::kIdBytes));
    if (root >= 0) id = ids.substr(root * Gpu::kIdBytes, Gpu::kIdBytes);
  }
  if (members.empty()) return nullptr;
  while (!id) id = setting_.store->get(entry, std::chrono::hours(1), interruption_);
  const auto place = static_cast<int>(std::find(members.begin(), members.end(), topology.rank) - members.begin());
  return gpu_->connect(*id, place, static_cast<int>(members.size()), stream,
                       [this](const auto& condition) { wait_until(condition); });
}

/// All at once: an abort frees memory, which waits for the kernels of the other communicators.
void GpuExecutor::abort() {
  std::vector<std::thread> aborts;
  for (GpuQueue& queue : queues_) {
    for (std::unique_ptr<GpuRanks>& ranks : queue.collectives().release()) {
      aborts.push_back(start_quiet_thread("hvd-nccl-abort",
                                          [doomed = std::shared_ptr(std::move(ranks))]() mutable { doomed.reset(); }));
    }
  }
  for (std::thread& thread : aborts) thread.join();
  for (const GpuQueue& queue : queues_) gpu_->drain(queue.stream());
  queues_.clear();
  flights_.clear();
}

GpuExecutor::Flight& GpuExecutor::begin_flight(const Batch& batch) {
  Flight& flight = flights_.emplace_back(Flight{.batch = &batch, .began = protocol::precise_instant()});
  const Operation* last = nullptr;
  for (const BatchTensor& tensor : tensors_) {
    if (tensor.operation == nullptr || tensor.operation == last) continue;
    last = tensor.operation;
    const std::vector<GpuHandle>& events = tensor.operation->gpu_input->events;
    flight.inputs.insert(flight.inputs.end(), events.begin(), events.end());
  }
  return flight;
}

void GpuExecutor::run_through_nccl(std::span<const Agreed> agreed, std::span<const Batch> batches,
                                   std::vector<const Batch*>& left, const std::function<void(const Batch&)>& done) {
  if (!queues_.empty() && (!overflow_flags_ || overflow_flags_->bytes().size() < batches.size()))
    overflow_flags_.emplace(gpu_, batches.size());
  for (const Batch& batch : batches) {
    list_tensors(agreed, batch, tensors_);
    const Kind kind = tensors_.front().signature().kind;
    const bool reduces = kind == Kind::allreduce || kind == Kind::reducescatter;
    if (queues_.empty() || (reduces && !GpuRanks::can_reduce(tensors_.front().reduction()))) {
      left.push_back(&batch);
      continue;
    }
    GpuQueue& queue = queues_[next_queue_++ % queues_.size()];
    Flight& flight = begin_flight(batch);
    for (const GpuHandle& event : flight.inputs) gpu_->enqueue_wait(queue.stream(), event);
    flight.can_overflow = std::ranges::any_of(tensors_, [](const BatchTensor& one) { return one.wider().has_value(); });
    queue.enqueue(tensors_, flight.can_overflow ? &overflow_flags_.value().bytes()[flights_.size() - 1] : nullptr);
    flight.end = gpu_->record_event(queue.stream());
  }
  std::vector<Flight> ended;
  for (; !flights_.empty(); flights_.pop_front()) {
    wait_until([this] { return gpu_->has_happened(flights_.front().end); });
    if (recorder_ != nullptr) record_landing(agreed, flights_.front());
    ended.push_back(std::move(flights_.front()));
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
/// counts only once every rank has vouched for its part. Returns a 1 for each flight that has overflowed on no rank.
std::vector<std::uint64_t> GpuExecutor::confirm(std::span<const Flight> ended) {
  for (GpuQueue& queue : queues_) queue.collectives().check();
  std::vector<std::byte> flags(ended.size());
  if (std::ranges::any_of(ended, &Flight::can_overflow))
    gpu_->copy(gpu_->idle_stream(), flags, overflow_flags_.value().bytes().first(flags.size()));
  std::vector<std::uint64_t> is_finite(ended.size());
  for (std::size_t i = 0; i < ended.size(); ++i)
    is_finite[i] = ended[i].can_overflow && flags[i] != std::byte{0} ? 0 : 1;
  collectives_.meet(is_finite);
  return is_finite;
}

void GpuExecutor::run_through_host(std::span<const Agreed> agreed, const Batch& batch) {
  list_tensors(agreed, batch, tensors_);
  Flight& flight = begin_flight(batch);
  std::optional<Activity> activity(std::in_place, recorder_, "WAIT_FOR_DATA", 0);
  wait_until([&] { return has_inputs(flight); });
  flights_.clear();
  activity.emplace(recorder_, "MEMCPY_IN_HOST_BUFFER", 0);

  std::vector<BatchTensor> copies;
  std::deque<Operation> stand_ins;
  for (const BatchTensor& tensor : tensors_) {
    BatchTensor& copy = copies.emplace_back(tensor);
    if (tensor.operation == nullptr) continue;
    Operation& stand_in = stand_ins.emplace_back();
    copy.operation = &stand_in;
    stand_in.splits = tensor.operation->splits;
    stand_in.sink = std::make_shared<VectorSink<std::byte>>();
    copy.data = stand_in.copies.emplace_back(tensor.data.size());
    gpu_->copy(gpu_->idle_stream(), copy.data, tensor.data);
  }
  activity.reset();
  // A peer's stream may take any time, and the transfer has the backend's limit.
  collectives_.barrier();
  host_executor_.run(copies);
  activity.emplace(recorder_, "MEMCPY_OUT_HOST_BUFFER", 0);
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const Operation* operation = tensors_[i].operation;
    if (operation == nullptr || !operation->sink) {
      gpu_->copy(gpu_->idle_stream(), tensors_[i].data, copies[i].data);
      continue;
    }
    Received<std::byte> result;
    static_cast<VectorSink<std::byte>&>(*copies[i].operation->sink).move_to(result);
    operation->sink->splits = std::move(result.splits);
    gpu_->copy(gpu_->idle_stream(), operation->sink->allocate(result.values.size()), result.values);
  }
}

/// As the host sees it: from the enqueueing until the stream is known to have got through.
void GpuExecutor::record_landing(std::span<const Agreed> agreed, const Flight& flight) {
  list_tensors(agreed, *flight.batch, tensors_);
  std::size_t bytes = 0;
  for (const BatchTensor& tensor : tensors_) bytes += tensor.wire_bytes();
  const std::string label = transfer_label(recorder_, "NCCL", tensors_.front().signature());
  if (!label.empty()) recorder_->add_activity(label, flight.began, protocol::precise_instant(), bytes);
}

bool GpuExecutor::has_inputs(Flight& flight) {
  while (!flight.inputs.empty() && gpu_->has_happened(flight.inputs.back())) flight.inputs.pop_back();
  return flight.inputs.empty();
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
    const bool is_own_doing = !flights_.empty() && !has_inputs(flights_.front());
    progress_writer_.show_gpu_wait(is_own_doing ? protocol::GpuWait::own_stream : protocol::GpuWait::nccl);
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 32, 2ms));
  }
  progress_writer_.show_gpu_wait(protocol::GpuWait::none);
}

}  // namespace hvd::detail
