#pragma once

#include <string>
#include <vector>

#include "common/environment.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// What this host's workers run, and where. It begins as the job's, and is adapted to the host.
struct JobCommand {
  std::vector<std::string> words;
  Environment environment;
  std::string directory;
};

}  // namespace hvdrun
