// The messages of --check-hosts --measure. Any change here raises kProtocolVersion, in messages.hpp.
#pragma once

#include <string>
#include <vector>

#include "launcher/wire/samples.hpp"

namespace hvdrun::wire {

/// Asks for a HostMeasured.
struct MeasureHost {};

struct HostMeasured {
  double flops_per_core = 0;  ///< With all of the host's usable cores at work.
  std::vector<GpuStatus> gpus;
};

/// Answers a Probe that measures, from the sender to that host.
struct LinkMeasured {
  int host = 0;
  double round_trip_seconds = 0;
  double bytes_per_second = 0;
  std::string error;
};

}  // namespace hvdrun::wire
