#pragma once

#include <hvd/call.hpp>
#include <hvd/error.hpp>
#include <hvd/gpu.hpp>
#include <hvd/handle.hpp>
#include <hvd/host_result.hpp>

namespace hvd {
namespace detail {

class Group;
struct SessionState;

template <class Span>
struct ResultFor;
template <InputElement T, std::size_t Extent>
struct ResultFor<std::span<T, Extent>> {
  using Type = HostResult<std::remove_const_t<T>>;
};
template <InputElement T>
struct ResultFor<GpuSpan<T>> {
  using Type = GpuResult<std::remove_const_t<T>>;
};

}  // namespace detail

/// A std::span or a GpuSpan, which is only read.
template <class Span>
concept InputSpan = requires {
  typename detail::ResultFor<Span>::Type;
};

/// A std::vector for a std::span. For a GpuSpan, a GpuVector on the same stream.
template <InputSpan Span>
using VectorOf = typename detail::ResultFor<Span>::Type::Values;
/// Likewise, Received or GpuReceived.
template <InputSpan Span>
using ReceivedOf = typename detail::ResultFor<Span>::Type::WithSplits;

/// A group of ranks: the whole job, or a process set. Its session owns it.
///
/// Every rank of the group takes part in each collective, and all get the same bits. If the ranks' calls differ, or one
/// is invalid, all of them get a UsageError. Calls from several threads are safe; name their collectives.
class HVD_API Communicator {
  using CallView = detail::CallView;
  using Splits = std::vector<std::size_t>;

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

  /// Starts any operation.
  Handle submit(Call call);

  /// Replaces `data` with the reduction over all ranks.
  void allreduce(const Buffer& data, const ReduceOptions& options = {}) {
    run({.kind = CallKind::allreduce, .inputs = one(data), .name = options.name, .reduction = &options});
  }
  Handle allreduce_async(const Buffer& data, const ReduceOptions& options = {}) {
    return start({.kind = CallKind::allreduce, .inputs = one(data), .name = options.name, .reduction = &options});
  }

  /// Several allreduces that match, and finish, as one.
  void grouped_allreduce(const std::vector<Buffer>& group, const ReduceOptions& options = {}) {
    run({.kind = CallKind::allreduce, .inputs = group, .name = options.name, .reduction = &options});
  }
  Handle grouped_allreduce_async(const std::vector<Buffer>& group, const ReduceOptions& options = {}) {
    return start({.kind = CallKind::allreduce, .inputs = group, .name = options.name, .reduction = &options});
  }

  /// As allreduce, but only the `data` of `root`, a rank of this communicator, changes.
  void reduce(const Buffer& data, int root, const ReduceOptions& options = {}) {
    run({.kind = CallKind::reduce, .inputs = one(data), .name = options.name, .reduction = &options, .rank = root});
  }
  Handle reduce_async(const Buffer& data, int root, const ReduceOptions& options = {}) {
    return start(
        {.kind = CallKind::reduce, .inputs = one(data), .name = options.name, .reduction = &options, .rank = root});
  }

  /// Replaces `data` with that of `root`.
  void broadcast(const Buffer& data, int root, const Options& options = {}) {
    run({.kind = CallKind::broadcast, .inputs = one(data), .name = options.name, .rank = root});
  }
  Handle broadcast_async(const Buffer& data, int root, const Options& options = {}) {
    return start({.kind = CallKind::broadcast, .inputs = one(data), .name = options.name, .rank = root});
  }

  /// Every rank's values, in rank order. Their numbers may differ.
  template <InputSpan Span>
  VectorOf<Span> allgather(Span mine, const Options& options = {}) {
    return with_result(mine, {.kind = CallKind::allgather, .name = options.name, .blocking = true}).get();
  }
  template <InputSpan Span>
  Future<VectorOf<Span>> allgather_async(Span mine, const Options& options = {}) {
    return with_result(mine, {.kind = CallKind::allgather, .name = options.name});
  }

  /// As allgather, on `root`. The other ranks get no values.
  template <InputSpan Span>
  VectorOf<Span> gather(Span mine, int root, const Options& options = {}) {
    return with_result(mine, {.kind = CallKind::gather, .name = options.name, .rank = root, .blocking = true}).get();
  }
  template <InputSpan Span>
  Future<VectorOf<Span>> gather_async(Span mine, int root, const Options& options = {}) {
    return with_result(mine, {.kind = CallKind::gather, .name = options.name, .rank = root});
  }

  /// This rank's part of the values of `root`, which splits them as alltoall does. The other ranks' are not read.
  template <InputSpan Span>
  VectorOf<Span> scatter(Span values, int root, const Splits& splits = {}, const Options& options = {}) {
    const CallView call{
        .kind = CallKind::scatter, .name = options.name, .rank = root, .splits = splits, .blocking = true};
    return with_result(values, call).get();
  }
  template <InputSpan Span>
  Future<VectorOf<Span>> scatter_async(Span values, int root, const Splits& splits = {}, const Options& options = {}) {
    return with_result(values, {.kind = CallKind::scatter, .name = options.name, .rank = root, .splits = splits});
  }

  /// Sends the first splits[0] values to rank 0, the next splits[1] to rank 1, and so on. Without splits, equal parts.
  template <InputSpan Span>
  ReceivedOf<Span> alltoall(Span values, const Splits& splits = {}, const Options& options = {}) {
    const CallView call{.kind = CallKind::alltoall, .name = options.name, .splits = splits, .blocking = true};
    return with_result<Span, ReceivedOf<Span>>(values, call).get();
  }
  template <InputSpan Span>
  Future<ReceivedOf<Span>> alltoall_async(Span values, const Splits& splits = {}, const Options& options = {}) {
    const CallView call{.kind = CallKind::alltoall, .name = options.name, .splits = splits};
    return with_result<Span, ReceivedOf<Span>>(values, call);
  }

  /// This rank's part of the reduction. Of n values each rank gets n / size(), and the first n % size() one more.
  template <InputSpan Span>
  VectorOf<Span> reducescatter(Span values, const ReduceOptions& options = {}) {
    return with_result(values,
                       {.kind = CallKind::reducescatter, .name = options.name, .reduction = &options, .blocking = true})
        .get();
  }
  template <InputSpan Span>
  Future<VectorOf<Span>> reducescatter_async(Span values, const ReduceOptions& options = {}) {
    return with_result(values, {.kind = CallKind::reducescatter, .name = options.name, .reduction = &options});
  }

  void barrier(const Options& options = {}) { run({.kind = CallKind::barrier, .name = options.name}); }
  Handle barrier_async(const Options& options = {}) { return start({.kind = CallKind::barrier, .name = options.name}); }

  /// To one other rank. It is done once that rank has called recv with the same tag, and the values have left.
  /// Messages with one tag keep their order. If the two calls differ in dtype or size, both get a UsageError.
  template <InputSpan Span>
  void send(Span values, int to, int tag = 0) {
    run({.kind = CallKind::send, .inputs = one(read_only(values)), .rank = to, .tag = tag});
  }
  template <InputSpan Span>
  Handle send_async(Span values, int to, int tag = 0) {
    return start({.kind = CallKind::send, .inputs = one(read_only(values)), .rank = to, .tag = tag});
  }

  /// `from` can be kAnyRank. Returns the sender, as Handle::rank() does.
  int recv(const Buffer& data, int from, int tag = 0) {
    return run({.kind = CallKind::recv, .outputs = one(data), .rank = from, .tag = tag});
  }
  Handle recv_async(const Buffer& data, int from, int tag = 0) {
    return start({.kind = CallKind::recv, .outputs = one(data), .rank = from, .tag = tag});
  }

  /// For a rank that has run out of data. Until all ranks have joined, it adds nothing to their allreduces, though an
  /// average counts it, and passes their barriers; their other collectives fail. The result is the rank that joined
  /// last.
  int join() { return run({.kind = CallKind::join}); }
  Future<int> join_async() { return {start({.kind = CallKind::join}), &Handle::rank}; }

 private:
  friend class Session;
  friend struct detail::SessionState;

  explicit Communicator(detail::Group& group) : group_(&group) {}

  /// Blocks, and returns Handle::rank().
  int run(CallView&& call);
  Handle start(const CallView& call);

  static std::span<const Buffer> one(const Buffer& buffer) { return {&buffer, 1}; }

  template <class T, std::size_t Extent>
  static Buffer read_only(std::span<T, Extent> values) {
    return std::span(const_cast<std::remove_const_t<T>*>(values.data()), values.size());
  }
  template <class T>
  static Buffer read_only(GpuSpan<T> values) {
    return GpuSpan(const_cast<std::remove_const_t<T>*>(values.data()), values.size(), values.stream());
  }

  template <class Span, class Result = VectorOf<Span>>
  Future<Result> with_result(Span input, CallView call) {
    using Storage = typename detail::ResultFor<Span>::Type;
    std::shared_ptr<Storage> storage;
    if constexpr (std::is_default_constructible_v<Storage>) {
      storage = std::make_shared<Storage>();
    } else {
      storage = std::make_shared<Storage>(rank_gpu(), input.stream());
    }
    const Buffer buffer = read_only(input);
    Allocator allocate = [storage](std::span<const std::size_t> shape) { return storage->allocate(shape.front()); };
    call.inputs = one(buffer);
    call.allocate = &allocate;
    const auto take = [storage]([[maybe_unused]] const Handle& handle) -> Result {
      if constexpr (std::is_same_v<Result, VectorOf<Span>>) {
        return storage->take();
      } else {
        return {storage->take(), handle.splits()};
      }
    };
    return {start(call), take};
  }

  /// Null on a rank that is not included.
  detail::RankGpu* rank_gpu() const;

  detail::Group* group_;
};

}  // namespace hvd
