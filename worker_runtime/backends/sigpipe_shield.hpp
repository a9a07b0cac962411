#pragma once

#include <pthread.h>

#include <csignal>

#include "common/handles.hpp"

namespace hvd::detail {

/// Gloo's and Open MPI's writes to a dead peer raise SIGPIPE, which would kill the program. This keeps it from the
/// calling thread, and from threads started meanwhile.
class SigpipeShield : common::NonMovable {
 public:
  SigpipeShield() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  ~SigpipeShield() {
    if (sigismember(&before_, SIGPIPE) == 1) return;
    const timespec at_once{};
    ::sigtimedwait(&sigpipe_, nullptr, &at_once);
    ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t sigpipe_{};
  sigset_t before_{};
};

}  // namespace hvd::detail
