#pragma once

#include <hvd/buffer.hpp>
#include <hvd/export.hpp>

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace hvd {
namespace detail {
struct Operation;
}

/// An operation under way. Its buffers belong to it until it is done, or detached.
///
/// Destroying or assigning to a pending handle waits for the operation. The communicator's next call then throws its
/// error; if none does, the process cannot exit with status 0. While an exception unwinds, it detaches instead.
class [[nodiscard]] HVD_API Handle {
 public:
  /// Stands for nothing, and counts as done.
  Handle() = default;
  Handle(Handle&& other) noexcept;
  Handle& operator=(Handle&& other) noexcept;
  ~Handle();

  /// Blocks until the operation is done, and throws its error if it has one. Can be called again.
  void wait();
  /// As wait(), but returns false if the operation is still pending after `timeout`. It then goes on.
  bool wait_for(std::chrono::duration<double> timeout);
  /// For buffers on the GPU: makes `stream` wait for the operation, or without one the buffers' own streams. The host
  /// only waits until all ranks have submitted it, and throws as wait() does. The buffers are then the stream's again,
  /// and the handle can be dropped. Should the transfer fail later, the process exits with status 1. So within an
  /// elastic::run that can recover, and for whatever goes through host memory, this is the same as wait().
  /// It returns false if the host would have to wait for longer than `timeout`.
  bool wait_in_stream(std::optional<GpuStream> stream = {}, std::optional<std::chrono::duration<double>> timeout = {});
  /// Whether wait() would return at once.
  bool ready() const;

  /// `callback` is called once, with the operation's error or null: now if it is done, and else on a thread of the
  /// communicator's, in the order of completion. It may call libhvd, but must not shut down or destroy the session.
  /// What it throws there counts as the error of a dropped handle. After detach() it gets an Error, for the lost
  /// result.
  void on_done(std::function<void(std::exception_ptr error)> callback);

  /// Takes the buffers back, and leaves the handle standing for nothing. It waits only for a transfer that has begun.
  /// Otherwise the operation goes on with a copy of its input, and its result is dropped.
  void detach();

  /// After a wait: the rows that came from each rank, in an allgather, a gather, a scatter or an alltoall.
  std::vector<std::size_t> splits() const;
  /// After wait(): the source of a recv, or the last rank to join. Otherwise -1.
  int rank() const;

 protected:
  bool has_operation() const { return operation_ != nullptr; }

 private:
  friend class Communicator;

  explicit Handle(std::shared_ptr<detail::Operation> operation);
  void release() noexcept;

  std::shared_ptr<detail::Operation> operation_;
  int exceptions_at_start_ = 0;
};

/// A Handle with a result.
template <class Result>
class [[nodiscard]] Future : public Handle {
 public:
  /// Waits. The result lives as long as the future, and can be moved from. After detach() it is empty.
  Result& get() & {
    wait();
    return taken();
  }
  Result get() && { return std::move(get()); }
  /// Likewise, with wait_in_stream(). The result is ready in the order of the input's stream.
  Result& get_in_stream() & {
    wait_in_stream();
    return taken();
  }
  Result get_in_stream() && { return std::move(get_in_stream()); }

 private:
  friend class Communicator;

  Future(Handle handle, std::function<Result(const Handle&)> take)
      : Handle(std::move(handle)), take_(std::move(take)) {}

  Result& taken() {
    if (take_ && has_operation()) result_ = take_(*this);
    take_ = nullptr;
    return result_;
  }

  std::function<Result(const Handle&)> take_;
  Result result_{};
};

}  // namespace hvd
