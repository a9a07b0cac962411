#include "worker_runtime/backends/mpi/ring_allreduce.hpp"

#include <chrono>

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
  return size_ == 2 || (size_ > 2 && bytes > std::min(size_ - 1, kMinWindow) * size_ * kSegmentBytes);
}

/// What a fast TCP connection carries during one step's delay. One step alone can find its message waiting, or be held
/// up by the scheduler, so the quickest of a few pairs counts.
std::size_t RingAllreduce::measure_window() {
  constexpr double kBytesPerSecond = 5e9;
  std::array<MPI_Request, 2> requests{};
  double delay = std::numeric_limits<double>::infinity();
  for (int pair = 0; pair < 4; ++pair) {
    const auto began = std::chrono::steady_clock::now();
    for (const int distance : {1, -1}) {
      {
        const auto lock = library_.lock_for_call();
        const auto [from, to] =
            distance == 1 ? std::pair(previous_rank(), next_rank()) : std::pair(next_rank(), previous_rank());
        check_mpi(MPI_Irecv(nullptr, 0, MPI_BYTE, from, tag_, comm_, &requests.front()));
        check_mpi(MPI_Isend(nullptr, 0, MPI_BYTE, to, tag_, comm_, &requests.back()));
      }
      library_.finish(requests);
    }
    delay = std::min(delay, std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count() / 2);
  }
  auto window = static_cast<std::uint64_t>(delay * kBytesPerSecond) / kSegmentBytes;
  const Bytes bytes = std::as_writable_bytes(std::span(&window, 1));
  // Those outlast a failure.
  inboxes_.assign(bytes.begin(), bytes.end());
  {
    const auto lock = library_.lock_for_call();
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, inboxes_.data(), 1, MPI_UINT64_T, MPI_MAX, comm_, &requests.front()));
  }
  library_.finish(requests);
  copy_bytes(bytes, inboxes_);
  return std::clamp<std::size_t>(window, kMinWindow, kMaxWindow);
}

/// Every rank begins its steps in the same order, and MPI keeps the order of messages, so one tag is enough.
void RingAllreduce::run(Bytes data, Reduction reduction) {
  const SigpipeShield shield;
  data_ = data;
  if (window_ == 0) window_ = measure_window();
  requests_.resize(window_);
  inboxes_.resize(window_ * kSegmentBytes);
  reduction_ = reduction;
  segments_ = size_ == 2 && data.size() <= window_ * kSegmentBytes ? 1 : size_;
  rounds_ = (data.size() + segments_ * kSegmentBytes - 1) / (segments_ * kSegmentBytes);
  const std::size_t steps = segments_ == 1 ? 1 : 2 * (size_ - 1);
  for (std::size_t round = 0; round < std::min(rounds_, window_); ++round) begin_step(round, 0);
  for (std::size_t first = 0; first < rounds_; first += window_) {
    for (std::size_t step = 0; step < steps; ++step) {
      for (std::size_t round = first; round < std::min(rounds_, first + window_); ++round) {
        end_step(round, step);
        if (step + 1 < steps) {
          begin_step(round, step + 1);
        } else if (round + window_ < rounds_) {
          begin_step(round + window_, 0);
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
  auto& [receiving, sending] = requests_.at(round % window_);
  const auto lock = library_.lock_for_call();
  check_mpi(MPI_Irecv(reduces_in(step) ? inbox(round) : incoming.data(), static_cast<int>(incoming.size()), MPI_BYTE,
                      previous_rank(), tag_, comm_, &receiving));
  check_mpi(
      MPI_Isend(outgoing.data(), static_cast<int>(outgoing.size()), MPI_BYTE, next_rank(), tag_, comm_, &sending));
}

void RingAllreduce::end_step(std::size_t round, std::size_t step) {
  library_.finish(requests_.at(round % window_));
  if (!reduces_in(step)) return;
  const Bytes own = segment(round, step + 1);
  reduce_kernel(reduction_.type, reduction_.op)(own.data(), own.data(), inbox(round),
                                                own.size() / size_of(reduction_.type));
}

}  // namespace hvd::detail
