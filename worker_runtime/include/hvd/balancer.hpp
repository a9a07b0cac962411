#pragma once

#include <chrono>
#include <cstddef>
#include <hvd/export.hpp>
#include <hvd/session.hpp>
#include <memory>
#include <vector>

namespace hvd {

/// Splits each global batch among the ranks of the job by their speed, so that none waits for a slow one.
///
/// A rank's speed is its samples over the time from one next() to the following, without its waits for collectives.
/// Make it outside elastic::run, and do not track it: survivors keep their speeds, and a new rank starts at the median.
/// One thread at a time may use it. The session must outlive it.
class HVD_API BatchBalancer {
 public:
  /// This rank's samples are `count` of the batch, from `offset` on.
  struct Share {
    std::size_t offset = 0;
    std::size_t count = 0;
    /// Multiply the mean gradient of those samples by it; the sum over the ranks is then the batch's mean gradient.
    /// A rank without samples has no mean, and must give zeros.
    double weight = 0;
  };

  explicit BatchBalancer(Session& session);
  ~BatchBalancer();
  BatchBalancer(const BatchBalancer&) = delete;
  BatchBalancer& operator=(const BatchBalancer&) = delete;

  /// Every rank makes the same call, once a step; every fourth is a collective, which fails beside a join(). The counts
  /// add up to `batch_size`, and none is 0 unless there are fewer samples than ranks. Throws UsageError for an empty
  /// batch.
  Share next(std::size_t batch_size);

  /// The time that the last share took, in place of the measured one. For work on a GPU, which goes on during waits,
  /// and for a program that waits by polling ready().
  void report(std::chrono::duration<double> time);

  /// The same for any earlier share, in a program that takes shares ahead of their steps. From the first call on, only
  /// these times count.
  void report(std::chrono::duration<double> time, std::size_t count);

  /// The most samples that this rank can take, from the next collective on. next() throws UsageError on all ranks for
  /// a batch that the limits leave no room for.
  void limit(std::size_t max_count);

  /// Every rank's count in the last batch.
  const std::vector<std::size_t>& counts() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hvd
