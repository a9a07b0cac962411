#pragma once

#include <functional>
#include <memory>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Runs blocking tasks one after the other. Each task is destroyed as soon as it has run.
/// The thread is never joined, since it may be stuck behind a reader that does not read: tasks own what they touch.
class SerialThread : NonMovable {
 public:
  SerialThread();
  /// Drops the tasks that have not begun.
  ~SerialThread();

  void enqueue(std::function<void()> task);

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
};

}  // namespace hvdrun
