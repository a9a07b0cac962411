#pragma once

#include <pthread.h>

#include <csignal>
#include <functional>
#include <thread>

#include "common/handles.hpp"

namespace hvd::detail {

inline void restore_signal_mask(const sigset_t* mask) { ::pthread_sigmask(SIG_SETMASK, mask, nullptr); }

/// Signals are the program's business, so the runtime's threads take none.
inline std::thread start_quiet_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const common::CHandle<sigset_t, restore_signal_mask> restore(&before);
  std::thread thread(std::move(body));
  ::pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace hvd::detail
