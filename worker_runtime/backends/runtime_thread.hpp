#pragma once

#include <pthread.h>

#include <chrono>
#include <functional>
#include <future>
#include <thread>

#include "common/blocked_signals.hpp"

namespace hvd::detail {

/// Signals are the program's business, so the runtime's threads take none.
inline std::thread start_runtime_thread(const char* name, std::function<void()> body) {
  const common::BlockedSignals blocked;
  std::thread thread(std::move(body));
  ::pthread_setname_np(thread.native_handle(), name);
  return thread;
}

/// Calls `work` after each interval, until it is destroyed. `work` must not throw.
class PeriodicThread : common::NonMovable {
 public:
  PeriodicThread(const char* name, std::chrono::milliseconds interval, const std::function<void()>& work)
      : thread_(start_runtime_thread(name, [interval, work, stopped = stop_.get_future().share()] {
          while (stopped.wait_for(interval) == std::future_status::timeout) work();
        })) {}
  ~PeriodicThread() {
    stop_.set_value();
    thread_.join();
  }

 private:
  std::promise<void> stop_;
  std::thread thread_;
};

}  // namespace hvd::detail
