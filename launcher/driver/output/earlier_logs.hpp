#pragma once

#include <string>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// keep_earlier_files() for the logs of all ranks in a directory of --output-filename, however many the earlier job
/// had: rank.R/stdout and stderr, and MPICH's rank.R.stdout and rank.R.stderr.
void keep_earlier_logs(const std::string& directory);

}  // namespace hvdrun
