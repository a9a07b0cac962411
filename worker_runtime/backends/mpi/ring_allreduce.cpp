#include "worker_runtime/backends/mpi/ring_allreduce.hpp"

#include "worker_runtime/backends/sigpipe_shield.hpp"
#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {

RingAllreduce::RingAllreduce(MpiLibrary& library, MPI_Comm comm, int tag, int rank, int size)
    : library_(library), comm_(comm), tag_(tag), rank_(rank), size_(size) {}

RingAllreduce::~RingAllreduce() {
  // After a failure a receive may still be posted, which the program's own calls of MPI could fill.
  if (!data_.empty()) leave_to_mpi(std::move(inboxes_));
}

bool RingAllreduce::is_faster_for(std::size_t bytes) const {
  // The steps grow with the ranks, and MPI's own only with their logarithm. So a larger ring must fill more of the
  // window.
  return size_ == 2 || (size_ > 2 && bytes > std::min(size_ - 1, kWindow) * size_ * kSegmentBytes);
}

/// Every rank begins its steps in the same order, and MPI keeps the order of messages, so one tag is enough.
void RingAllreduce::run(Bytes data, Reduction reduction) {
  const SigpipeShield shield;
  inboxes_.resize(kWindow * kSegmentBytes);
  data_ = data;
  reduction_ = reduction;
  segments_ = size_ == 2 && data.size() <= kWindow * kSegmentBytes ? 1 : size_;
  rounds_ = (data.size() + segments_ * kSegmentBytes - 1) / (segments_ * kSegmentBytes);
  const std::size_t steps = segments_ == 1 ? 1 : 2 * (size_ - 1);
  for (std::size_t round = 0; round < std::min(rounds_, kWindow); ++round) begin_step(round, 0);
  for (std::size_t first = 0; first < rounds_; first += kWindow) {
    for (std::size_t step = 0; step < steps; ++step) {
      for (std::size_t round = first; round < std::min(rounds_, first + kWindow); ++round) {
        end_step(round, step);
        if (step + 1 < steps) {
          begin_step(round, step + 1);
        } else if (round + kWindow < rounds_) {
          begin_step(round + kWindow, 0);
        }
      }
    }
  }
  data_ = {};
}

Bytes RingAllreduce::segment(std::size_t round, std::size_t step) const {
  const std::size_t width = size_of(reduction_.type);
  const std::size_t index = round * segments_ + (rank_ + 2 * size_ - step) % segments_;
  return Partition(data_.size() / width, rounds_ * segments_, index).of(data_, width);
}

void RingAllreduce::begin_step(std::size_t round, std::size_t step) {
  const Bytes outgoing = segment(round, step);
  const Bytes incoming = segment(round, step + 1);
  auto& [receiving, sending] = requests_.at(round % kWindow);
  const auto lock = library_.lock_for_call();
  check_mpi(MPI_Irecv(reduces_in(step) ? inbox(round) : incoming.data(), static_cast<int>(incoming.size()), MPI_BYTE,
                      static_cast<int>((rank_ + size_ - 1) % size_), tag_, comm_, &receiving));
  check_mpi(MPI_Isend(outgoing.data(), static_cast<int>(outgoing.size()), MPI_BYTE,
                      static_cast<int>((rank_ + 1) % size_), tag_, comm_, &sending));
}

void RingAllreduce::end_step(std::size_t round, std::size_t step) {
  library_.finish(requests_.at(round % kWindow));
  if (!reduces_in(step)) return;
  const Bytes own = segment(round, step + 1);
  reduce_kernel(reduction_.type, reduction_.op)(own.data(), own.data(), inbox(round),
                                                own.size() / size_of(reduction_.type));
}

}  // namespace hvd::detail
