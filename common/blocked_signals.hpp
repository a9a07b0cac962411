#pragma once

#include <pthread.h>

#include <csignal>

#include "common/handles.hpp"

namespace hvd::common {

/// Blocks all signals on this thread, for as long as it lives.
class BlockedSignals : NonMovable {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace hvd::common
