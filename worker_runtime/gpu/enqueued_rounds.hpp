#pragma once

#include <deque>
#include <functional>

#include "worker_runtime/engine/batch_tensors.hpp"

namespace hvd::detail {

/// A group's rounds whose batches are in GPU streams, until every rank has confirmed that its streams got through them:
/// a kernel that NCCL has given up on ends too, and lets its neighbours end with stale data and no error. The rounds
/// are numbered from 1, alike on all ranks.
class EnqueuedRounds : common::NonMovable {
 public:
  using OnBatch = std::function<void(std::span<const Agreed>, const Batch&)>;

  // NOLINTNEXTLINE(bugprone-exception-escape): moving a small_vector to one of its own capacity allocates nothing.
  struct EnqueuedBatch {
    Batch batch;
    std::vector<GpuHandle> inputs;  ///< The callers' events that have not been seen to happen.
    GpuHandle begin;                ///< Only with a recorder, and then this and the end are timed.
    GpuHandle end;
  };

  explicit EnqueuedRounds(Recorder* recorder) : recorder_(recorder) {}

  bool empty() const { return rounds_.empty(); }
  std::uint64_t last_number() const { return confirmed_ + rounds_.size(); }

  void begin_round(std::span<const Agreed> agreed) { rounds_.push_back({{agreed.begin(), agreed.end()}}); }
  /// To the last round, and to the batch's operations.
  void add(EnqueuedBatch enqueued);

  /// The unconfirmed rounds that this rank's streams have got through.
  std::size_t count_ended(const Gpu& gpu);
  bool has_ended(const Gpu& gpu, std::uint64_t number) { return confirmed_ + count_ended(gpu) >= number; }
  /// What holds up the oldest batch that has not ended.
  protocol::GpuWait cause_of_wait(const Gpu& gpu);

  /// Of the oldest `count` rounds, which have ended.
  void confirm(Gpu& gpu, std::size_t count, const OnBatch& done);
  void clear() { rounds_.clear(); }

 private:
  struct EnqueuedRound {
    AgreedList agreed;
    std::vector<EnqueuedBatch> batches{};
    std::size_t ended = 0;
  };

  void record(Gpu& gpu, const EnqueuedRound& round);

  Recorder* recorder_;
  std::deque<EnqueuedRound> rounds_;
  std::uint64_t confirmed_ = 0;
};

/// Drops those that have happened, from the back. Returns whether none is left.
bool have_happened(const Gpu& gpu, std::vector<GpuHandle>& events);

}  // namespace hvd::detail
