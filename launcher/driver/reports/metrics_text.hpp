#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launcher/driver/reports/live_figures.hpp"

namespace hvdrun {

/// Every metrics file begins so.
inline constexpr std::string_view kMetricsBeginning = "# HELP hvdrun_";

struct MetricsHeader {
  std::string job_id;
  double started = 0;  ///< These two are Unix seconds.
  double now = 0;
  std::optional<int> status;  ///< Once the job has ended.
};

/// In Prometheus' text format, without timestamps, which node_exporter refuses.
std::string metrics_text(const MetricsHeader& job, const LiveFigures& figures);

}  // namespace hvdrun
