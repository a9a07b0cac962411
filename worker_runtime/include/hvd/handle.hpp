#pragma once

#include <hvd/export.hpp>
#include <hvd/types.hpp>
#include <memory>
#include <utility>

namespace hvd {

namespace detail {
struct Operation;

/// Where an operation puts a result whose size it learns only on the way.
class HVD_API ResultSink {
 public:
  virtual ~ResultSink() = default;
  virtual std::span<std::byte> allocate(std::size_t bytes) = 0;

  std::vector<std::size_t> splits;
};

template <class T>
class VectorSink : public ResultSink {
 public:
  std::span<std::byte> allocate(std::size_t bytes) override {
    values_.resize(bytes / sizeof(T));
    return std::as_writable_bytes(std::span(values_));
  }

  void move_to(std::vector<T>& result) {
    if constexpr (std::is_same_v<T, bool>) {
      result.assign(values_.begin(), values_.end());
    } else {
      result = std::move(values_);
    }
  }
  void move_to(Received<T>& result) {
    move_to(result.values);
    result.splits = std::move(splits);
  }
  void move_to(T& result) const { result = values_.front(); }

 private:
  // A vector<bool> has no array to write to.
  std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>> values_;
};

}  // namespace detail

/// An operation under way. Its buffers belong to it until it is done, or the handle is gone.
///
/// Destroying or assigning to a pending handle waits for the operation. The communicator's next call then throws its
/// error; if none does, the process cannot exit with status 0. While an exception unwinds, the handle waits only for a
/// transfer that has begun. Otherwise the operation goes on with a copy of its input, and its result or error is
/// dropped.
class [[nodiscard]] HVD_API Handle {
 public:
  /// Stands for nothing, and counts as done.
  Handle() = default;
  Handle(Handle&& other) noexcept;
  Handle& operator=(Handle&& other) noexcept;
  ~Handle();

  /// Blocks until the operation is done, and throws its error if it has one. Can be called again.
  void wait();
  /// Whether wait() would return at once.
  bool ready() const;

 private:
  friend class Communicator;
  explicit Handle(std::shared_ptr<detail::Operation> operation);
  void release() noexcept;

  std::shared_ptr<detail::Operation> operation_;
  int exceptions_at_start_ = 0;
};

/// A Handle with a result.
template <class Result>
class [[nodiscard]] Future {
 public:
  void wait() { handle_.wait(); }
  bool ready() const { return handle_.ready(); }

  /// Waits. The result lives as long as the future, and can be moved from.
  Result& get() & {
    wait();
    if (sink_) take_(*std::exchange(sink_, nullptr), result_);
    return result_;
  }
  Result get() && { return std::move(get()); }

 private:
  friend class Communicator;

  template <class Sink>
  Future(Handle handle, std::shared_ptr<Sink> sink)
      : handle_(std::move(handle)),
        sink_(std::move(sink)),
        take_([](detail::ResultSink& from, Result& to) { static_cast<Sink&>(from).move_to(to); }) {}

  Handle handle_;
  std::shared_ptr<detail::ResultSink> sink_;
  void (*take_)(detail::ResultSink&, Result&);
  Result result_{};
};

}  // namespace hvd
