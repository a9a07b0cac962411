#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/handles.hpp"
#include "worker_runtime/backends/interruption.hpp"
#include "worker_runtime/kernels/data_types.hpp"

namespace hvd::detail {

/// Bytes, by rank.
using Sizes = std::span<const std::size_t>;

/// Sum, min, max or product.
struct Reduction {
  DataType type;
  Op op;
};

/// Moves bytes within one group of ranks. One thread at a time calls it, and all ranks make the same calls in the same
/// order. Buffers can have any size, 0 included. Failures are hvd::Errors, after which it cannot be used.
class Collectives : common::NonMovable {
 public:
  virtual ~Collectives() = default;

  /// Bitwise AND, in place. Peers may come to this call at any time, so it has no time limit, uses next to no CPU, and
  /// can be interrupted. The other calls follow a meeting, so there the peers are known to be on their way.
  virtual void meet(std::span<std::uint64_t> words) = 0;

  void barrier() {
    std::uint64_t nothing = 0;
    meet({&nothing, 1});
  }

  /// In place, with the same bits on every rank.
  virtual void allreduce(Bytes data, Reduction reduction) = 0;
  virtual void broadcast(Bytes data, int root) = 0;
  /// `data` is every rank's block, one after the other; each rank has filled in its own.
  virtual void allgather(Bytes data, Sizes blocks) = 0;
  virtual void alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes received) = 0;
};

/// An engine that reaches other hosts.
class Backend : public Collectives {
 public:
  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Every rank calls it, with the ascending ranks of its own new group, or with none to get nothing.
  /// The interruption must outlive the result.
  virtual std::unique_ptr<Backend> subgroup(const std::vector<int>& ranks, Interruption& interruption) = 0;

  /// Moves on what earlier calls have left queued. MPI returns from a send whose bytes it still holds, and sends them
  /// only during a later call: whoever waits for a peer by other means must call this, or that peer may never come.
  virtual void make_progress() {}

  /// By dissemination: in step k each rank passes what it knows to the rank 2^k after it.
  void meet(std::span<std::uint64_t> words) final;

 protected:
  Backend(int rank, int size) : rank_(rank), size_(size) {}

  /// Sends `words` to one rank, and replaces them with as many from another. Waits as meet() must.
  virtual void pass_on(std::vector<std::uint64_t>& words, int to, int from) = 0;

 private:
  int rank_;
  int size_;
  std::vector<std::uint64_t> passed_;
};

/// A group of one.
std::unique_ptr<Backend> make_solo_backend();

}  // namespace hvd::detail
