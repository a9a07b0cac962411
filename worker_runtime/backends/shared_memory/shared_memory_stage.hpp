// Collectives among the ranks of one host, through shared memory.
//
// Each rank has two outboxes, of a size that stays in cache. It writes one while its peers read the other;
// swap_outboxes(), a barrier, exchanges their roles. So each chunk of a buffer costs one barrier.
//
// For an allreduce an outbox is cut into a slice for each rank. A rank puts its input for the others into their slices,
// and after the swap reduces its own slice from all outboxes. The result goes into its own slice of its next outbox,
// beside the next chunk's input, and the peers collect it one swap later.
//
// Where only one peer reads what a rank writes, that peer writes its own next bytes to the same place. A cache line
// then changes cores half as often. That holds for an alltoall, and for all that a pair of ranks exchanges, whose one
// slice takes the whole outbox.
#pragma once

#include <memory>

#include "worker_runtime/backends/shared_memory/barrier.hpp"
#include "worker_runtime/backends/shared_memory/segment.hpp"
#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {

class SharedMemoryStage : public Collectives {
 public:
  /// The largest useful segment that fits, for one rank to make and the others to open. Null if none does.
  static std::unique_ptr<Segment> create_segment(const std::string& directory, int size, bool oversubscribed);

  /// The backend makes progress during waits, and must outlive the stage.
  SharedMemoryStage(std::unique_ptr<Segment> segment, int rank, int size, bool oversubscribed, Backend& backend,
                    Interruption& interruption);

  void bitwise_and(std::span<std::uint64_t> words) override;
  /// Only where takes_attachments().
  void bitwise_and(std::span<std::uint64_t> words, Attachment own, Attachments& all) override;
  void allreduce(Bytes data, Reduction reduction) override;
  void broadcast(Bytes data, int root) override;
  void allgather(Bytes data, Sizes blocks) override;
  void alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes received) override;

  /// An allreduce of floats or doubles, times `factor`. A rank sees all addends of a value at once, so it needs no pass
  /// before or after the sum.
  void average(Bytes data, DType type, double factor);

  /// As allgather(), but it also copies this rank's block into `data`.
  void allgather(ConstBytes own, Bytes data, Sizes blocks);

  static bool takes_attachments(const Segment& segment, int size);

  SharedBarrier& barrier() { return barrier_; }

 private:
  Bytes box(std::size_t index) const;
  Bytes outbox(int rank, unsigned swap) const { return box(2 * rank + swap % 2); }
  /// The one to write now, and those to read now.
  Bytes own_outbox() const { return outbox(rank_, barrier_.count()); }
  Bytes outbox_of(int rank) const { return outbox(rank, barrier_.count() + 1); }
  void swap_outboxes() { barrier_.arrive_and_wait(); }
  /// In a pair: the one that holds the peer's last attachment, and takes this rank's next.
  Bytes attachment_box() const { return box(2 * size_ + (rank_ + attachment_swaps_) % 2); }

  /// From `outgoing_` to `incoming_`.
  void exchange();
  void keep_own_part(std::size_t offset, std::size_t length);

  // `combine(out, copy)` reduces `rows_` into `out`, and into `copy` unless that is null.
  template <class Combine>
  void reduce(Bytes data, const Combine& combine);
  template <class Combine>
  void reduce_whole(Bytes data, const Combine& combine);
  template <class Combine>
  void reduce_in_pair(Bytes data, const Combine& combine);
  template <class Combine>
  void reduce_by_slices(Bytes data, const Combine& combine);
  Bytes slice_of(Bytes chunk, int rank) const;
  void fold_rows(Bytes out, ReduceKernel kernel, std::size_t width) const;

  std::unique_ptr<Segment> segment_;
  SharedBarrier barrier_;
  int rank_;
  int size_;
  bool oversubscribed_;
  std::size_t slice_bytes_;
  unsigned attachment_swaps_ = 0;
  std::vector<ConstBytes> outgoing_;  ///< These two are by rank.
  std::vector<Bytes> incoming_;
  std::vector<std::uint64_t> wide_words_;
  std::vector<ConstBytes> rows_;  ///< One from each rank. Only the first can be `out`, and only the second `copy`.
};

}  // namespace hvd::detail
