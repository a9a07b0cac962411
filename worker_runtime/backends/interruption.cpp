#include "worker_runtime/backends/interruption.hpp"

#include <hvd/error.hpp>

namespace hvd::detail {

Interruption::Alarm::Alarm(Interruption& interruption, std::function<void()> wake) : interruption_(interruption) {
  const std::lock_guard lock(interruption_.mutex_);
  if (interruption_.raised_) wake();
  entry_ = interruption_.alarms_.insert(interruption_.alarms_.end(), std::move(wake));
}

Interruption::Alarm::~Alarm() {
  const std::lock_guard lock(interruption_.mutex_);
  interruption_.alarms_.erase(entry_);
}

void Interruption::raise(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (raised_) return;
  reason_ = reason;
  raised_ = true;
  for (const auto& wake : alarms_) wake();
  changed_.notify_all();
}

void Interruption::check() const {
  if (raised_) throw PeerLostError(reason_);
}

void Interruption::check_soon() {
  if (announced_) wait_for(std::chrono::seconds(5));
  check();
}

void Interruption::wait_for(std::chrono::milliseconds limit) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, limit, [this] { return raised(); });
}

}  // namespace hvd::detail
