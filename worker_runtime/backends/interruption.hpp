#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <string>

#include "common/handles.hpp"

namespace hvd::detail {

/// Ends a group's waits for its peers, from another thread and for good.
class Interruption : common::NonMovable {
 public:
  /// While it lives, raising calls `wake`, for a wait that cannot poll. If that has happened already, it is called at
  /// once.
  class Alarm : common::NonMovable {
   public:
    Alarm(Interruption& interruption, std::function<void()> wake);
    ~Alarm();

   private:
    Interruption& interruption_;
    std::list<std::function<void()>>::iterator entry_;
  };

  /// The first reason stands.
  void raise(const std::string& reason);
  bool raised() const { return raised_; }
  /// Throws PeerLostError once raised.
  void check() const;
  /// Says that raise() will follow shortly.
  void announce() { announced_ = true; }
  /// As check(), but first waits for a raise() that has been announced.
  void check_soon();
  void wait_for(std::chrono::milliseconds limit);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> raised_ = false;
  std::atomic<bool> announced_ = false;
  std::string reason_;
  std::list<std::function<void()>> alarms_;
};

}  // namespace hvd::detail
