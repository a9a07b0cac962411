#pragma once

#include <string>

#include "launcher/page/job_series.hpp"

namespace hvdrun {

/// What charts.js draws, as JSON that can stand in a script element.
std::string chart_data(double length, const JobEvents& events, const JobSeries& series);

}  // namespace hvdrun
