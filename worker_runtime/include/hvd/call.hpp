// The type-erased form of every operation, for bindings to other languages and for tensors whose dtype is only known at
// run time.
#pragma once

#include <hvd/buffer.hpp>

#include <chrono>
#include <functional>
#include <string_view>

namespace hvd {

// clang-format off
enum class CallKind : std::uint8_t {
  allreduce, reduce, broadcast, allgather, gather, scatter, alltoall, reducescatter, barrier, send, recv, join
};
// clang-format on

/// As the source of a recv.
inline constexpr int kAnyRank = -1;
inline constexpr int kMaxTag = (1 << 20) - 1;

/// Returns memory for a result of this shape, in the input's dtype, and on the GPU if the input is. It is called once,
/// on any thread, and must not call libhvd. What it throws becomes the operation's error on this rank, which then
/// receives into memory of libhvd's own, so that the other ranks get their results.
using Allocator = std::function<void*(std::span<const std::size_t> shape)>;

struct Call {
  CallKind kind = CallKind::barrier;
  /// One tensor; none for a barrier or a join, and any number for an allreduce. A recv reads only its dtype and its row
  /// shape, and so does a scatter on the ranks other than the root. There the output can stand for it.
  std::vector<Buffer> inputs{};
  /// Without outputs, an allreduce, a reduce or a broadcast works in place. An output is either its input, or does not
  /// overlap it.
  std::vector<Buffer> outputs{};
  /// In place of an output, for the other operations, which learn the size of their result only on the way.
  Allocator allocate{};
  /// The name counts for every collective, and the rest for reductions.
  ReduceOptions options{};
  /// The root, or the peer of a send or a recv.
  int rank = 0;
  int tag = 0;
  /// The rows that an alltoall, or the root of a scatter, sends to each rank. Without splits, equal parts.
  std::vector<std::size_t> splits{};
  /// submit() then waits for the operation itself, on the calling thread, which is faster than a wait() after it.
  bool blocking = false;
  /// Limits that wait, as Handle::wait_for() does.
  std::optional<std::chrono::duration<double>> timeout{};
};

namespace detail {

/// A Call whose parts stay with the caller, so that making one allocates nothing. It is read only during the
/// submission.
struct CallView {
  CallKind kind = CallKind::barrier;
  std::span<const Buffer> inputs{};
  std::span<const Buffer> outputs{};
  Allocator* allocate = nullptr;  ///< It is moved from.
  std::string_view name{};
  const ReduceOptions* reduction = nullptr;  ///< A reduction needs it. Its name is not read.
  int rank = 0;
  int tag = 0;
  std::span<const std::size_t> splits{};
  bool blocking = false;
  std::optional<std::chrono::duration<double>> timeout{};
};

}  // namespace detail

}  // namespace hvd
