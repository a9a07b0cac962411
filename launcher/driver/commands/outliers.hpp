#pragma once

#include <string>
#include <vector>

#include "launcher/driver/commands/job_status.hpp"

namespace hvdrun {

struct Outlier {
  int rank = 0;      ///< An index into the job's ranks.
  int severity = 0;  ///< 0 is the worst. Equal for the same kind of trouble.
  std::string note;
};

/// The ranks that need a look, the worst first.
std::vector<Outlier> find_outliers(const JobStatus& job);

}  // namespace hvdrun
