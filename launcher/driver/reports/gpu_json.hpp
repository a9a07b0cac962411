#pragma once

#include "launcher/tracing/json_text.hpp"
#include "launcher/wire/samples.hpp"

namespace hvdrun {

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// As --status and --check-hosts give it.
inline Json gpu_status(const std::string& host, const wire::GpuStatus& gpu) {
  return {{"host", host},
          {"gpu", gpu.index},
          {"name", gpu.name},
          {"percent", or_null(gpu.utilization_percent)},
          {"memory_bytes", or_null(gpu.used_bytes)},
          {"total_memory_bytes", or_null(gpu.total_bytes)},
          {"celsius", or_null(gpu.celsius)},
          {"xid_errors", gpu.xid_errors},
          {"last_xid", gpu.xid_errors > 0 ? Json(gpu.last_xid) : Json()},
          {"uncorrected_ecc_errors", or_null(gpu.uncorrected_ecc_errors)},
          {"throttled", gpu.is_throttled()},
          {"lost", gpu.is_lost}};
}

}  // namespace hvdrun
