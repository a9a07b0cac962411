#include "worker_runtime/backends/interruption.hpp"

#include <hvd/error.hpp>

namespace hvd::detail {

std::chrono::milliseconds to_timeout(double seconds) {
  const std::chrono::duration<double> timeout(seconds > 0 ? seconds : 0);
  return timeout < kNoTimeout ? std::chrono::ceil<std::chrono::milliseconds>(timeout) : kNoTimeout;
}

Interruption::Waker::Waker(Interruption& interruption, std::function<void()> wake) : interruption_(interruption) {
  const std::lock_guard lock(interruption_.mutex_);
  if (interruption_.raised_) wake();
  entry_ = interruption_.wakers_.insert(interruption_.wakers_.end(), std::move(wake));
}

Interruption::Waker::~Waker() {
  const std::lock_guard lock(interruption_.mutex_);
  interruption_.wakers_.erase(entry_);
}

void Interruption::raise(const std::string& reason, Cause cause) {
  const std::lock_guard lock(mutex_);
  if (raised_) return;
  reason_ = reason;
  cause_ = cause;
  raised_ = true;
  for (const auto& wake : wakers_) wake();
  changed_.notify_all();
}

void Interruption::check() const {
  if (!raised_) return;
  if (cause_ == Cause::peer_lost) throw PeerLostError(reason_);
  if (cause_ == Cause::ended) throw UsageError(reason_);
  throw Error(reason_);
}

void Interruption::check_when_due() {
  if (is_due_) wait_for(std::chrono::seconds(5));
  check();
}

void Interruption::wait_for(std::chrono::milliseconds limit) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, limit, [this] { return raised(); });
}

}  // namespace hvd::detail
