#include "worker_runtime/engine/point_to_point.hpp"

#include <fmt/core.h>
#include <hvd/error.hpp>

#include <algorithm>

namespace hvd::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kLeaveCheckInterval = 100ms;
/// In the header of a receiver that allocates its result.
constexpr std::uint64_t kAnyRows = ~std::uint64_t{0};

enum Step { kHeader, kAnswer, kConfirmation, kValues, kSteps };
enum HeaderWord { kDType, kRows, kRowSize };

using Words = std::vector<std::uint64_t>;

int channel_of(const Operation& operation, Step step) {
  return Backend::kFirstFreeChannel + operation.signature.tag * kSteps + step;
}

Words header_of(const TensorShape& shape, bool takes_any_rows) {
  return {static_cast<std::uint64_t>(shape.type), takes_any_rows ? kAnyRows : shape.rows, shape.row_size()};
}

std::string describe_header(const Words& header) {
  const std::string_view dtype = name_of(static_cast<DType>(header[kDType]));
  const std::string rows = header[kRows] == kAnyRows ? "any number of" : std::to_string(header[kRows]);
  if (header[kRowSize] == 1) return fmt::format("{} {}", rows, dtype);
  return fmt::format("{} rows of {} {}", rows, header[kRowSize], dtype);
}

/// Empty if they match.
std::string mismatch_of(const Words& sent, const Words& expected) {
  const bool sizes_match = expected[kRows] == kAnyRows
                               ? sent[kRowSize] == expected[kRowSize]
                               : sent[kRows] * sent[kRowSize] == expected[kRows] * expected[kRowSize];
  if (sent[kDType] == expected[kDType] && sizes_match) return "";
  return fmt::format("the sender has {}, and the receiver expects {}", describe_header(sent),
                     describe_header(expected));
}

void wait_for_gpu_input(const Operation& operation, Interruption& cancellation) {
  if (!operation.signature.on_gpu) return;
  for (const GpuHandle& event : operation.gpu_input->events) {
    while (!operation.gpu_input->gpu->is_complete(event)) {
      cancellation.check();
      std::this_thread::sleep_for(50us);
    }
  }
}

}  // namespace

void PointToPoint::start(const OperationPtr& operation, bool on_this_thread) {
  const Key key(operation->signature.kind, operation->signature.root, operation->signature.tag);
  std::unique_lock lock(mutex_);
  if (is_stopped_) {
    lock.unlock();
    operation->failed_by_close = true;
    return listener_.done(operation,
                          std::make_exception_ptr(UsageError(describe(*operation) + ": the session has ended")), {});
  }
  if (has_left_ && !leave_check_)
    leave_check_.emplace("hvd-peer-check", kLeaveCheckInterval, [this] { cancel_where_peers_have_left(); });
  std::shared_ptr<Queue>& entry = queues_[key];
  if (entry) return entry->operations.push_back(operation);
  entry = std::make_shared<Queue>();
  entry->operations.push_back(operation);
  const std::shared_ptr<Queue> queue = entry;
  ++busy_threads_;
  lock.unlock();
  if (!on_this_thread || run_first(key, *queue)) return run_on_new_thread(key, queue);
  lock.lock();
  --busy_threads_;
  changed_.notify_all();
}

void PointToPoint::run_on_new_thread(const Key& key, const std::shared_ptr<Queue>& queue) {
  const auto work_off = [this, key, queue] {
    while (run_first(key, *queue)) continue;
    const std::lock_guard lock(mutex_);
    --busy_threads_;
    changed_.notify_all();
  };
  try {
    start_runtime_thread("hvd-send-recv", work_off).detach();
  } catch (const std::system_error& error) {
    queue->cancellation.raise(fmt::format("no thread can be started: {}", error.what()), Interruption::Cause::aborted);
    work_off();
  }
}

bool PointToPoint::run_first(const Key& key, Queue& queue) {
  std::unique_lock lock(mutex_);
  const OperationPtr operation = queue.operations.front();
  queue.has_waited_long = false;
  lock.unlock();
  const auto in_context = [&](const std::exception& error) { return describe(*operation) + ": " + error.what(); };
  std::exception_ptr error;
  try {
    queue.cancellation.check();
    wait_for_gpu_input(*operation, queue.cancellation);
    if (operation->signature.kind == Kind::send) {
      send(*operation, queue.cancellation);
    } else {
      receive(*operation, queue.cancellation);
    }
  } catch (const PeerLostError& lost) {
    error = std::make_exception_ptr(PeerLostError(in_context(lost)));
  } catch (const UsageError& ended) {
    error = std::make_exception_ptr(UsageError(in_context(ended)));
  } catch (const std::exception& failure) {
    error = std::make_exception_ptr(Error(in_context(failure)));
  }
  lock.lock();
  queue.operations.pop_front();
  const bool has_more = !queue.operations.empty();
  const std::optional<int> left_rank = error ? queue.left_rank : std::nullopt;
  if (!has_more) queues_.erase(key);
  lock.unlock();
  operation->failed_by_close = error != nullptr;
  listener_.done(operation, error ? error : operation->result_error, left_rank);
  return has_more;
}

void PointToPoint::send(Operation& operation, Interruption& cancellation) {
  const int peer = operation.signature.root;
  const Words header = header_of(operation.signature.tensors.front(), false);
  Words words = header;
  backend_.exchange(words, peer, Backend::kNoRank, channel_of(operation, kHeader), &cancellation);
  backend_.exchange(words, Backend::kNoRank, peer, channel_of(operation, kAnswer), &cancellation);
  if (const std::string mismatch = mismatch_of(header, words); !mismatch.empty()) {
    operation.result_error = std::make_exception_ptr(UsageError(describe(operation) + ": " + mismatch));
    return;
  }
  listener_.begun(operation);
  ConstBytes values = operation.memory.front().input;
  std::vector<std::byte> staged(operation.signature.on_gpu ? values.size() : 0);
  if (operation.signature.on_gpu) {
    const Gpu& gpu = *operation.gpu_input->gpu;
    gpu.copy(gpu.idle_stream(), staged, values);
    values = staged;
  }
  backend_.exchange(words, peer, Backend::kNoRank, channel_of(operation, kConfirmation), &cancellation);
  backend_.send(values, peer, channel_of(operation, kValues));
}

void PointToPoint::receive(Operation& operation, Interruption& cancellation) {
  const TensorShape& shape = operation.signature.tensors.front();
  const Words expected = header_of(shape, operation.takes_any_rows);
  Words header = expected;
  const int peer = backend_.exchange(header, Backend::kNoRank, operation.signature.root, channel_of(operation, kHeader),
                                     &cancellation);
  Words words = expected;
  backend_.exchange(words, peer, Backend::kNoRank, channel_of(operation, kAnswer), &cancellation);
  if (const std::string mismatch = mismatch_of(header, expected); !mismatch.empty()) {
    operation.result_error = std::make_exception_ptr(UsageError(describe(operation) + ": " + mismatch));
    return;
  }
  backend_.exchange(words, Backend::kNoRank, peer, channel_of(operation, kConfirmation), &cancellation);
  listener_.begun(operation);
  operation.result_rank = peer;
  const Bytes result = operation.allocate_result(operation.takes_any_rows ? header[kRows] : shape.rows);
  if (!operation.signature.on_gpu) return backend_.receive(result, peer, channel_of(operation, kValues));
  std::vector<std::byte> staged(result.size());
  backend_.receive(staged, peer, channel_of(operation, kValues));
  const Gpu& gpu = *operation.gpu_input->gpu;
  gpu.copy(gpu.idle_stream(), result, staged);
}

/// The peer, if it has left. For any rank, the last one, if all others have.
std::optional<int> PointToPoint::left_peer(int peer) const {
  if (peer != kAnyRank) return has_left_(peer) ? std::optional(peer) : std::nullopt;
  std::optional<int> last;
  for (int rank = 0; rank < backend_.size(); ++rank) {
    if (rank == backend_.rank()) continue;
    if (!has_left_(rank)) return std::nullopt;
    last = rank;
  }
  return last;
}

void PointToPoint::cancel_where_peers_have_left() {
  std::vector<std::pair<int, std::shared_ptr<Queue>>> slow;
  std::unique_lock lock(mutex_);
  for (const auto& [key, queue] : queues_) {
    if (queue->has_waited_long) slow.emplace_back(std::get<1>(key), queue);
    queue->has_waited_long = true;
  }
  lock.unlock();
  for (const auto& [peer, queue] : slow) {
    const std::optional<int> left = left_peer(peer);
    if (!left) continue;
    const std::lock_guard again(mutex_);
    queue->left_rank = left;
    queue->cancellation.raise(peer == kAnyRank ? "all other ranks left without taking part"
                                               : "that rank left without taking part");
  }
}

void PointToPoint::stop() {
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  for (const auto& entry : queues_)
    entry.second->cancellation.raise("the session has ended", Interruption::Cause::ended);
  changed_.wait(lock, [this] { return busy_threads_ == 0; });
  lock.unlock();
  leave_check_.reset();
}

}  // namespace hvd::detail
