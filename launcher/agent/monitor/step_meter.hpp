#pragma once

#include "launcher/base/namespace.hpp"
#include "launcher/wire/samples.hpp"
#include "worker_runtime/protocol/progress.hpp"

namespace hvdrun {

/// Turns readings of one worker's step counter into the steps between them.
class StepMeter {
 public:
  wire::StepInterval advance(const protocol::StepProgress& steps, double now);

 private:
  std::uint64_t done_ = 0;
  double last_end_ = 0;
};

}  // namespace hvdrun
