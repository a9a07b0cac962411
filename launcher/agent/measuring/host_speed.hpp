#pragma once

#include "launcher/base/namespace.hpp"
#include "launcher/wire/measurements.hpp"

namespace hvdrun {

/// Keeps that many cores busy for a moment, and reads the GPUs. It blocks, and on a broken GPU for good.
wire::HostMeasured measure_host(int cores);

}  // namespace hvdrun
