#pragma once

#include <vector>

#include "launcher/page/job_series.hpp"

namespace hvdrun {

struct TimeShare {
  const char* style;  ///< A class in page.css.
  const char* label;
  double seconds = 0;
  bool is_work = false;  ///< It counts towards goodput.
};

/// Divides the job's whole length. Shares of nothing are left out.
std::vector<TimeShare> time_shares(double length, const JobEvents& events, const JobSeries& series);

}  // namespace hvdrun
