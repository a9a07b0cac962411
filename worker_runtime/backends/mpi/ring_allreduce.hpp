#pragma once

#include "worker_runtime/backends/mpi/mpi_library.hpp"

namespace hvd::detail {

/// An allreduce for TCP, from point-to-point messages. Open MPI's own sends a rank's whole share, after a handshake,
/// and reduces only then. This one keeps several short messages under way, so it reduces each while it is in the cache
/// and the next are on the wire.
///
/// The data is cut into rounds, and a round into one segment for each rank. A round's segments go round the ring once
/// to be reduced and once more to be handed out. A window of rounds is under way at a time, whose size
/// follows the links' delay. The result does not depend on it.
///
/// Two ranks send as many bytes if they swap whole rounds and both reduce them. Within one window, they save a step so.
class RingAllreduce : common::NonMovable {
 public:
  /// No other message on the communicator may have the tag.
  RingAllreduce(MpiLibrary& library, MPI_Comm comm, int tag, int rank, int size);
  ~RingAllreduce();

  /// Whether the data is enough to hide the ring's many steps.
  bool is_faster_for(std::size_t bytes) const;
  void run(Bytes data, Reduction reduction);

 private:
  /// In rounds. More hide a longer delay, but push each other out of the cache.
  static constexpr std::size_t kMinWindow = 8;
  static constexpr std::size_t kMaxWindow = 256;

  /// The same on every rank.
  std::size_t measure_window();
  int next_rank() const { return static_cast<int>((rank_ + 1) % size_); }
  int previous_rank() const { return static_cast<int>((rank_ + size_ - 1) % size_); }
  /// What this rank sends in that step, and receives in the one before.
  Bytes segment(std::size_t round, std::size_t step) const;
  bool reduces_in(std::size_t step) const { return step + 1 < size_; }
  std::byte* inbox(std::size_t round) { return &inboxes_[round % window_ * kSegmentBytes]; }
  void begin_step(std::size_t round, std::size_t step);
  void end_step(std::size_t round, std::size_t step);

  MpiLibrary& library_;
  MPI_Comm comm_;
  int tag_;
  std::size_t rank_;
  std::size_t size_;
  std::vector<std::byte> inboxes_;
  std::size_t window_ = 0;  ///< Until the first run.
  std::vector<std::array<MPI_Request, 2>> requests_;

  Bytes data_;  ///< Empty again once a run has ended well.
  Reduction reduction_{};
  std::size_t segments_ = 0;  ///< In a round.
  std::size_t rounds_ = 0;
};

}  // namespace hvd::detail
