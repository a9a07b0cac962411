#pragma once

#include <sys/prctl.h>

#include <algorithm>

#include "common/handles.hpp"

namespace hvd::detail {

/// Open MPI waits for its peers in MPI_Init and MPI_Finalize by naps of 100 µs. Where ranks outnumber the cores, those
/// that have arrived wake so often that the others, and the agents, hardly run. This lets the kernel stretch the calling
/// thread's naps. Threads started meanwhile keep that slack.
class LongerNaps : common::Pinned {
 public:
  explicit LongerNaps(bool oversubscribed) : before_(oversubscribed ? ::prctl(PR_GET_TIMERSLACK) : 0) {
    if (before_ > 0) set_slack(std::max(before_, kSlackNs));
  }
  ~LongerNaps() {
    if (before_ > 0) set_slack(before_);
  }

 private:
  static constexpr int kSlackNs = 5'000'000;

  static void set_slack(unsigned long nanoseconds) { ::prctl(PR_SET_TIMERSLACK, nanoseconds); }

  int before_;
};

}  // namespace hvd::detail
