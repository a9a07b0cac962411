// A thin wrapper around Boost.Asio, which keeps its headers out of the rest of the launcher, but for the agent's
// probes. Everything runs on the loop's thread, and no callback fires once its owner is destroyed.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace boost::asio {
class io_context;
}

namespace hvdrun {

using Callback = std::function<void()>;

class EventLoop : NonMovable {
 public:
  EventLoop();
  ~EventLoop();

  /// Returns after stop(). A callback's exception passes through, after which run() can be called again.
  void run();
  void stop();
  boost::asio::io_context& context() { return *context_; }

 private:
  std::unique_ptr<boost::asio::io_context> context_;
};

class Timer : NonMovable {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Timer(EventLoop& loop);
  ~Timer();

  /// Replaces any earlier setting.
  void at(Clock::time_point time, Callback callback);
  void after(Clock::duration delay, Callback callback) { at(Clock::now() + delay, std::move(callback)); }
  void cancel();
  bool pending() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

inline Timer::Clock::duration to_clock_duration(double seconds) {
  return std::chrono::ceil<Timer::Clock::duration>(std::chrono::duration<double>(seconds));
}

/// Waits for a descriptor, which it does not own and which must outlive it.
/// Each wait fires once. A wait in a direction that already has one is ignored.
class FdWatch : NonMovable {
 public:
  FdWatch(EventLoop& loop, int fd);
  ~FdWatch();

  void when_readable(Callback callback);
  void when_writable(Callback callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class SignalWatch : NonMovable {
 public:
  SignalWatch(EventLoop& loop, const std::vector<int>& signals, std::function<void(int)> on_signal);
  ~SignalWatch();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// How other threads reach the loop. What is posted but not yet run when the mailbox dies is dropped.
class Mailbox : NonMovable {
  struct State;

 public:
  /// Can be copied, used from any thread, and kept past the life of the mailbox and the loop.
  class Sender {
   public:
    void post(Callback callback) const;

   private:
    friend class Mailbox;
    explicit Sender(std::shared_ptr<State> state) : state_(std::move(state)) {}
    std::shared_ptr<State> state_;
  };

  explicit Mailbox(EventLoop& loop);
  ~Mailbox();

  Sender sender() const { return Sender(state_); }
  void post(Callback callback) const { sender().post(std::move(callback)); }

  /// Runs blocking work on a thread of its own, then the callback that it returns, or its exception, on the loop.
  /// The thread is never waited for, since a name look-up or a dead file server cannot be interrupted:
  /// `work` must own all that it touches.
  void offload(std::function<Callback()> work) const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace hvdrun
