// What an agent tells the driver unasked every second or two, for the job's record, its metrics and --status.
// Any change here raises kProtocolVersion, in messages.hpp.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hvdrun::wire {

/// A figure is missing where the GPU or its driver does not give it.
struct GpuStatus {
  int index = 0;  ///< As nvidia-smi numbers them.
  std::string name;
  std::optional<std::uint32_t> utilization_percent;
  std::optional<std::uint64_t> used_bytes;
  std::optional<std::uint64_t> total_bytes;
  std::optional<std::uint32_t> celsius;
  std::optional<std::uint64_t> uncorrected_ecc_errors;  ///< Since the driver was loaded.
  std::optional<std::uint64_t> throttle_reasons;        ///< NVML's bits.
  bool is_lost = false;                                 ///< It has fallen off the bus.
  std::uint32_t xid_errors = 0;                         ///< Since NVML was loaded.
  std::uint32_t last_xid = 0;
  std::vector<int> pids;  ///< Of the processes that compute on it, in the host's first process namespace.

  /// By the hardware, by heat or by the power brake. The other reasons, such as idleness and the power cap, are normal.
  bool is_throttled() const { return (throttle_reasons.value_or(0) & (0x8 | 0x20 | 0x40 | 0x80)) != 0; }
};

/// The steps that have ended between two samples. The times are sums, in seconds.
struct StepInterval {
  std::uint64_t count = 0;
  double seconds = 0;  ///< From the end of the step before them, so with the gaps between steps.
  double busy = 0;     ///< These two are estimates, from the means of the last few steps.
  double waiting = 0;

  StepInterval& operator+=(const StepInterval& more) {
    count += more.count;
    seconds += more.seconds;
    busy += more.busy;
    waiting += more.waiting;
    return *this;
  }
};

struct RankSample {
  int rank = 0;
  std::optional<std::uint64_t> step;  ///< The steps done, if they can be seen.
  StepInterval steps;
  double waited_seconds = 0;  ///< In the collective that has been pending for longest.
  double cpu_seconds = 0;     ///< These two are of the rank's processes that still run.
  std::uint64_t resident_bytes = 0;
  std::optional<int> gpu;  ///< The first on which one of them computes.
};

struct HostSample {
  std::vector<RankSample> ranks;  ///< Not always all.
  std::vector<GpuStatus> gpus;
};

}  // namespace hvdrun::wire
