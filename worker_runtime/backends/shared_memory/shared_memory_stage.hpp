// Collectives among the ranks of one host, through shared memory.
//
// Each rank has two outboxes, of a size that stays in cache. It writes one while its peers read the other;
// swap_outboxes(), a barrier, exchanges their roles. So each chunk of a buffer costs one barrier. A rank shows its
// arrival there in a cache line of its own, which has room for the words of a bitwise_and().
//
// For an allreduce an outbox is cut into a slice for each rank. A rank puts its input for the others into their slices,
// and after the swap reduces its own slice from all outboxes. The result goes into its own slice of its next outbox,
// beside the next chunk's input, and the peers collect it one swap later.
//
// With one peer, its slice takes the whole outbox. The result goes back where its input was, and the next input where
// that result was. A cache line then changes cores half as often. With more peers that would take a copy for each.
#pragma once

#include <memory>

#include "worker_runtime/backends/backend.hpp"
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

  static bool takes_attachments(const Segment& segment, int size);

  /// Promises to come to the next barrier, and waits a moment. Returns whether all peers have promised or come.
  bool meet_peers();

  /// Tells the peers that this rank will not come again.
  void abandon();

 private:
  struct Header;
  struct Arrival;

  Bytes outbox(int rank, unsigned swap) const;
  /// The one to write now, and those to read now.
  Bytes own_outbox() const { return outbox(rank_, swaps_); }
  ConstBytes outbox_of(int rank) const { return outbox(rank, swaps_ + 1); }
  Arrival& arrival(int rank, unsigned swap) const;
  void swap_outboxes();
  template <class Condition>
  bool spin_until(const Condition& holds, std::chrono::microseconds limit) const;
  void wait_for_peers();
  bool peers_have_arrived() const;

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
  Header& header_;
  int rank_;
  int size_;
  bool oversubscribed_;
  Backend& backend_;
  Interruption& interruption_;
  std::size_t slice_bytes_;
  unsigned swaps_ = 0;
  std::vector<std::uint64_t> wide_words_;
  std::vector<ConstBytes> rows_;  ///< One from each rank. Only the first can be `out`, and only the second `copy`.
};

}  // namespace hvd::detail
