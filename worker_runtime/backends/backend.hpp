#pragma once

#include <cstddef>
#include <hvd/types.hpp>
#include <span>
#include <vector>

#include "common/handles.hpp"

namespace hvd::detail {

/// What an engine that moves bytes between ranks must offer. Failures are hvd::Errors.
class Backend : common::Pinned {
 public:
  virtual ~Backend() = default;

  virtual int rank() const = 0;
  /// By rank, a number that the ranks of one host share.
  virtual std::vector<int> hosts() const = 0;

  /// In place. Never with Op::average.
  virtual void allreduce(void* data, std::size_t count, DataType type, Op op) = 0;
  virtual void broadcast(std::span<std::byte> data, int root) = 0;
  /// `data` is every rank's block, one after the other; each rank has filled in its own.
  virtual void allgather(std::span<std::byte> data, std::span<const std::size_t> block_bytes) = 0;
  virtual void barrier() = 0;
};

}  // namespace hvd::detail
