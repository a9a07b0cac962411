// The page's account of a job in words. Both functions return HTML.
#pragma once

#include <string>

#include "launcher/page/job_series.hpp"

namespace hvdrun {

/// "1 straggler, 2 stalls and 1 restart"; empty if there was no such.
std::string trouble_summary(const JobEvents& events, const JobSeries& series);
/// The stragglers and incidents in order of time; empty if there is none. A long list loses its middle.
std::string findings_table(const JobEvents& events, const JobSeries& series);

}  // namespace hvdrun
