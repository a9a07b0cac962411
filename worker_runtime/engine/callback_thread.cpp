#include "worker_runtime/engine/callback_thread.hpp"

#include "worker_runtime/backends/runtime_thread.hpp"

namespace hvd::detail {

void CallbackThread::post(std::function<void()> callback) {
  const std::lock_guard lock(mutex_);
  callbacks_.push_back(std::move(callback));
  if (!thread_.joinable()) thread_ = start_runtime_thread("hvd-callbacks", [this] { run(); });
  changed_.notify_one();
}

void CallbackThread::finish() {
  {
    const std::lock_guard lock(mutex_);
    is_finishing_ = true;
    changed_.notify_one();
  }
  if (thread_.joinable() && thread_.get_id() != std::this_thread::get_id()) thread_.join();
}

void CallbackThread::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return is_finishing_ || !callbacks_.empty(); });
    if (callbacks_.empty()) return;
    std::function<void()> callback = std::move(callbacks_.front());
    callbacks_.pop_front();
    lock.unlock();
    callback();
    // What it has captured may be a handle, whose destructor takes the engine's lock.
    callback = nullptr;
    lock.lock();
  }
}

}  // namespace hvd::detail
