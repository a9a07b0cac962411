#include "launcher/os/serial_thread.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace hvdrun {

struct SerialThread::Queue {
  /// Empty once the queue is closed.
  std::function<void()> take() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [this] { return closed || !tasks.empty(); });
    if (closed) return {};
    std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    return task;
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  bool started = false;
  bool closed = false;
};

SerialThread::SerialThread() : queue_(std::make_shared<Queue>()) {}

SerialThread::~SerialThread() {
  const std::lock_guard lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_one();
}

void SerialThread::enqueue(std::function<void()> task) {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->tasks.push_back(std::move(task));
  }
  queue_->changed.notify_one();
  if (queue_->started) return;
  queue_->started = true;
  std::thread([queue = queue_] {
    while (const auto next = queue->take()) next();
  }).detach();
}

}  // namespace hvdrun
