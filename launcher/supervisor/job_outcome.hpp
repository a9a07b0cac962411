#pragma once

#include <string>
#include <vector>

namespace hvdrun {

/// How a job ends.
struct JobOutcome {
  int status = 0;
  std::string report;                     ///< The last thing to print; may have several lines.
  std::vector<int> culprits;              ///< Ascending.
  std::vector<std::string> failed_hosts;  ///< Those that kept the job from starting.
};

}  // namespace hvdrun
