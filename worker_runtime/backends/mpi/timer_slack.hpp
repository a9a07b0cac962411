#pragma once

#include <sys/prctl.h>

#include <algorithm>

#include "common/handles.hpp"
#include "worker_runtime/backends/mpi/mpi_backend.hpp"

namespace hvd::detail {

/// Open MPI waits for its peers in MPI_Init and MPI_Finalize by sleeps of 100 µs. Where ranks far outnumber the cores,
/// those that have arrived wake so often that the others, and the agents, hardly run. This has the kernel stretch the
/// calling thread's sleeps, the more the larger the job. Threads started meanwhile keep that slack.
class TimerSlack : common::NonMovable {
 public:
  explicit TimerSlack(const MpiSettings& job) : before_(job.oversubscribed ? ::prctl(PR_GET_TIMERSLACK) : 0) {
    if (before_ > 0) set_slack(std::max(before_, std::clamp(job.ranks, 0, kMaxRanksCounted) * kSlackNsForEachRank));
  }
  ~TimerSlack() {
    if (before_ > 0) set_slack(before_);
  }

 private:
  static constexpr int kSlackNsForEachRank = 25'000;
  static constexpr int kMaxRanksCounted = 400;

  static void set_slack(unsigned long nanoseconds) { ::prctl(PR_SET_TIMERSLACK, nanoseconds); }

  int before_;
};

}  // namespace hvd::detail
