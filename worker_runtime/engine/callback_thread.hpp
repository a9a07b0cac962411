#pragma once

#include "common/handles.hpp"

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace hvd::detail {

/// Runs the program's completion callbacks, in order, where they hold up no transfer and no lock. The thread starts
/// with the first of them.
class CallbackThread : common::NonMovable {
 public:
  ~CallbackThread() { finish(); }

  /// It must not throw.
  void post(std::function<void()> callback);
  /// Waits for all that have been posted. None may be posted afterwards. Called from a callback, it does not wait.
  void finish();

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> callbacks_;
  bool is_finishing_ = false;
  std::thread thread_;
};

}  // namespace hvd::detail
