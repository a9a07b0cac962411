#pragma once

#include <pthread.h>

#include <functional>
#include <thread>

#include "common/blocked_signals.hpp"

namespace hvd::detail {

/// Signals are the program's business, so the runtime's threads take none.
inline std::thread start_quiet_thread(const char* name, std::function<void()> body) {
  const common::BlockedSignals blocked;
  std::thread thread(std::move(body));
  ::pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace hvd::detail
