#include "launcher/os/event_loop.hpp"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <mutex>
#include <thread>

namespace hvdrun {

namespace asio = boost::asio;
using boost::system::error_code;

namespace {

/// Empties `callback` first, so that it can set itself again.
void call_once(Callback& callback) {
  const Callback taken = std::exchange(callback, {});
  taken();
}

}  // namespace

EventLoop::EventLoop() : context_(std::make_unique<asio::io_context>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::run() {
  const auto keep_running = asio::make_work_guard(*context_);
  context_->run();
}

void EventLoop::stop() { context_->stop(); }

struct Timer::State {
  explicit State(asio::io_context& context) : timer(context) {}
  asio::steady_timer timer;
  Callback callback;
  std::uint64_t setting = 0;  ///< Tells a stale completion, which Asio can no longer cancel, from the current one.
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(loop.context())) {}
Timer::~Timer() = default;

void Timer::at(Clock::time_point time, Callback callback) {
  state_->callback = std::move(callback);
  state_->timer.expires_at(time);
  ++state_->setting;
  state_->timer.async_wait([weak = std::weak_ptr(state_), setting = state_->setting](error_code) {
    const auto state = weak.lock();
    if (state && state->setting == setting) call_once(state->callback);
  });
}

void Timer::cancel() {
  ++state_->setting;
  state_->callback = {};
}

bool Timer::pending() const { return static_cast<bool>(state_->callback); }

struct FdWatch::State : std::enable_shared_from_this<State> {
  State(asio::io_context& context, int fd) : descriptor(context, fd) {}

  void wait(asio::posix::descriptor_base::wait_type direction, Callback State::*slot, Callback callback) {
    if (this->*slot) return;
    this->*slot = std::move(callback);
    descriptor.async_wait(direction, [weak = weak_from_this(), slot](error_code) {
      if (const auto state = weak.lock()) call_once((*state).*slot);
    });
  }

  asio::posix::stream_descriptor descriptor;
  Callback on_readable;
  Callback on_writable;
};

FdWatch::FdWatch(EventLoop& loop, int fd) : state_(std::make_shared<State>(loop.context(), fd)) {}
FdWatch::~FdWatch() { state_->descriptor.release(); }

void FdWatch::when_readable(Callback callback) {
  state_->wait(asio::posix::descriptor_base::wait_read, &State::on_readable, std::move(callback));
}

void FdWatch::when_writable(Callback callback) {
  state_->wait(asio::posix::descriptor_base::wait_write, &State::on_writable, std::move(callback));
}

struct SignalWatch::State : std::enable_shared_from_this<State> {
  explicit State(asio::io_context& context) : signals(context) {}

  void wait() {
    signals.async_wait([weak = weak_from_this()](error_code error, int number) {
      const auto state = weak.lock();
      if (!state || error) return;
      state->wait();
      state->on_signal(number);
    });
  }

  asio::signal_set signals;
  std::function<void(int)> on_signal;
};

SignalWatch::SignalWatch(EventLoop& loop, const std::vector<int>& signals, std::function<void(int)> on_signal)
    : state_(std::make_shared<State>(loop.context())) {
  state_->on_signal = std::move(on_signal);
  sigset_t watched;
  sigemptyset(&watched);
  for (const int number : signals) {
    state_->signals.add(number);
    sigaddset(&watched, number);
  }
  ::pthread_sigmask(SIG_UNBLOCK, &watched, nullptr);
  state_->wait();
}

SignalWatch::~SignalWatch() = default;

struct Mailbox::State {
  std::mutex mutex;
  asio::io_context* context = nullptr;  ///< Null once the mailbox is gone. Only the loop's thread writes it.
};

Mailbox::Mailbox(EventLoop& loop) : state_(std::make_shared<State>()) { state_->context = &loop.context(); }

Mailbox::~Mailbox() {
  const std::lock_guard lock(state_->mutex);
  state_->context = nullptr;
}

void Mailbox::Sender::post(Callback callback) const {
  const std::lock_guard lock(state_->mutex);
  if (state_->context == nullptr) return;
  asio::post(*state_->context, [state = state_, callback = std::move(callback)] {
    if (state->context != nullptr) callback();
  });
}

void Mailbox::offload(std::function<Callback()> work) const {
  std::thread([home = sender(), work = std::move(work)] {
    try {
      home.post(work());
    } catch (...) {
      home.post([error = std::current_exception()] { std::rethrow_exception(error); });
    }
  }).detach();
}

}  // namespace hvdrun
