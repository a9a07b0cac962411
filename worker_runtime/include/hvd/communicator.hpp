#pragma once

#include <hvd/export.hpp>
#include <hvd/gpu.hpp>
#include <hvd/handle.hpp>
#include <hvd/types.hpp>
#include <memory>
#include <span>
#include <vector>

namespace hvd {

namespace detail {
class Group;
struct SessionState;
}  // namespace detail

/// A group of ranks: the whole job, or a process set. Its session owns it.
///
/// Every rank of the group takes part in each operation, and all get the same bits. If the ranks' calls differ, or one
/// is invalid, all of them get a UsageError. Calls from several threads are safe; name their operations.
class HVD_API Communicator {
  template <class T>
  using Plain = std::remove_const_t<T>;
  template <class T>
  using Vector = std::vector<Plain<T>>;

 public:
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  /// False in a process set that this rank is not part of. Then only size() can be used.
  bool included() const;
  int rank() const;
  int size() const;
  /// Among the group's ranks on this host.
  int local_rank() const;
  int local_size() const;
  /// Among the group's ranks with this local rank.
  int cross_rank() const;
  int cross_size() const;

  /// Replaces `data` with the reduction over all ranks.
  void allreduce(Buffer data, const ReduceOptions& options = {}) {
    start_allreduce({&data, 1}, options, Wait::now).wait();
  }
  Handle allreduce_async(Buffer data, const ReduceOptions& options = {}) {
    return start_allreduce({&data, 1}, options, Wait::later);
  }

  /// Several allreduces that match, and finish, as one.
  void grouped_allreduce(const std::vector<Buffer>& group, const ReduceOptions& options = {}) {
    start_allreduce(group, options, Wait::now).wait();
  }
  Handle grouped_allreduce_async(const std::vector<Buffer>& group, const ReduceOptions& options = {}) {
    return start_allreduce(group, options, Wait::later);
  }

  /// Replaces `data` with that of `root`, a rank of this communicator.
  void broadcast(Buffer data, int root, const Options& options = {}) {
    start_broadcast(data, root, options, Wait::now).wait();
  }
  Handle broadcast_async(Buffer data, int root, const Options& options = {}) {
    return start_broadcast(data, root, options, Wait::later);
  }

  /// Every rank's values, in rank order. Their numbers may differ.
  template <InputElement T, std::size_t Extent>
  Vector<T> allgather(std::span<T, Extent> mine, const Options& options = {}) {
    return with_result<Vector<T>>(&Communicator::start_allgather, mine, options, Wait::now).get();
  }
  template <InputElement T, std::size_t Extent>
  Future<Vector<T>> allgather_async(std::span<T, Extent> mine, const Options& options = {}) {
    return with_result<Vector<T>>(&Communicator::start_allgather, mine, options, Wait::later);
  }

  /// Sends the first splits[0] values to rank 0, the next splits[1] to rank 1, and so on. Without splits, equal parts.
  template <InputElement T, std::size_t Extent>
  Received<Plain<T>> alltoall(std::span<T, Extent> values, const std::vector<std::size_t>& splits = {},
                              const Options& options = {}) {
    return with_result<Received<Plain<T>>>(&Communicator::start_alltoall, values, splits, options, Wait::now).get();
  }
  template <InputElement T, std::size_t Extent>
  Future<Received<Plain<T>>> alltoall_async(std::span<T, Extent> values, const std::vector<std::size_t>& splits = {},
                                            const Options& options = {}) {
    return with_result<Received<Plain<T>>>(&Communicator::start_alltoall, values, splits, options, Wait::later);
  }

  /// This rank's part of the reduction. Of n values each rank gets n / size(), and the first n % size() one more.
  template <InputElement T, std::size_t Extent>
  Vector<T> reducescatter(std::span<T, Extent> values, const ReduceOptions& options = {}) {
    return with_result<Vector<T>>(&Communicator::start_reducescatter, values, options, Wait::now).get();
  }
  template <InputElement T, std::size_t Extent>
  Future<Vector<T>> reducescatter_async(std::span<T, Extent> values, const ReduceOptions& options = {}) {
    return with_result<Vector<T>>(&Communicator::start_reducescatter, values, options, Wait::later);
  }

  /// The same three on the GPU. The result is on the input's stream.
  template <InputElement T>
  GpuVector<Plain<T>> allgather(GpuSpan<T> mine, const Options& options = {}) {
    return with_result<GpuVector<Plain<T>>>(&Communicator::start_allgather, mine, options, Wait::now).get();
  }
  template <InputElement T>
  Future<GpuVector<Plain<T>>> allgather_async(GpuSpan<T> mine, const Options& options = {}) {
    return with_result<GpuVector<Plain<T>>>(&Communicator::start_allgather, mine, options, Wait::later);
  }
  template <InputElement T>
  GpuReceived<Plain<T>> alltoall(GpuSpan<T> values, const std::vector<std::size_t>& splits = {},
                                 const Options& options = {}) {
    return with_result<GpuReceived<Plain<T>>>(&Communicator::start_alltoall, values, splits, options, Wait::now).get();
  }
  template <InputElement T>
  Future<GpuReceived<Plain<T>>> alltoall_async(GpuSpan<T> values, const std::vector<std::size_t>& splits = {},
                                               const Options& options = {}) {
    return with_result<GpuReceived<Plain<T>>>(&Communicator::start_alltoall, values, splits, options, Wait::later);
  }
  template <InputElement T>
  GpuVector<Plain<T>> reducescatter(GpuSpan<T> values, const ReduceOptions& options = {}) {
    return with_result<GpuVector<Plain<T>>>(&Communicator::start_reducescatter, values, options, Wait::now).get();
  }
  template <InputElement T>
  Future<GpuVector<Plain<T>>> reducescatter_async(GpuSpan<T> values, const ReduceOptions& options = {}) {
    return with_result<GpuVector<Plain<T>>>(&Communicator::start_reducescatter, values, options, Wait::later);
  }

  void barrier(const Options& options = {}) { start_barrier(options, Wait::now).wait(); }
  Handle barrier_async(const Options& options = {}) { return start_barrier(options, Wait::later); }

  /// For a rank that has run out of data. Until all ranks have joined, it adds nothing to their allreduces, though an
  /// average counts it, and passes their barriers; their other operations fail. The result is the rank that joined
  /// last.
  int join() { return start_join(Wait::now).get(); }
  Future<int> join_async() { return start_join(Wait::later); }

 private:
  friend class Session;
  friend struct detail::SessionState;
  using Sink = std::shared_ptr<detail::ResultSink>;
  /// An operation that is waited for at once need not wake the background thread.
  enum class Wait : std::uint8_t { now, later };

  explicit Communicator(detail::Group& group) : group_(&group) {}

  template <class Result, class Start, class T, std::size_t Extent, class... Rest>
  Future<Result> with_result(Start start, std::span<T, Extent> input, const Rest&... rest) {
    auto sink = std::make_shared<detail::VectorSink<Plain<T>>>();
    // These operations only read their input.
    const Buffer buffer(std::span(const_cast<Plain<T>*>(input.data()), input.size()));
    return {(this->*start)(buffer, sink, rest...), sink};
  }

  template <class Result, class Start, class T, class... Rest>
  Future<Result> with_result(Start start, GpuSpan<T> input, const Rest&... rest) {
    auto sink = std::make_shared<detail::GpuSink>(input.stream().handle());
    const Buffer buffer(GpuSpan(const_cast<Plain<T>*>(input.data()), input.size(), input.stream()));
    return {(this->*start)(buffer, sink, rest...), sink};
  }

  Handle start_allreduce(std::span<const Buffer> buffers, const ReduceOptions& options, Wait wait);
  Handle start_broadcast(Buffer data, int root, const Options& options, Wait wait);
  Handle start_allgather(Buffer input, Sink sink, const Options& options, Wait wait);
  Handle start_alltoall(Buffer input, Sink sink, const std::vector<std::size_t>& splits, const Options& options,
                        Wait wait);
  Handle start_reducescatter(Buffer input, Sink sink, const ReduceOptions& options, Wait wait);
  Handle start_barrier(const Options& options, Wait wait);
  Future<int> start_join(Wait wait);
  Handle submit(std::shared_ptr<detail::Operation> operation, Wait wait, std::span<const Buffer> buffers = {});

  detail::Group* group_;
};

}  // namespace hvd
