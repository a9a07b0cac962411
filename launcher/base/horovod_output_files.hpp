#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// The files that rank 0 of a Horovod program overwrites when it starts with these environment variables in this
/// directory.
inline std::vector<std::string> horovod_output_files(const Environment& variables,
                                                     const std::filesystem::path& directory) {
  std::vector<std::string> files;
  const auto timeline = lookup(variables, "HOROVOD_TIMELINE");
  if (timeline) files.push_back(directory / *timeline);
  const auto log = lookup(variables, "HOROVOD_AUTOTUNE_LOG");
  if (log && lookup(variables, "HOROVOD_AUTOTUNE").value_or("0") != "0") files.push_back(directory / *log);
  return files;
}

}  // namespace hvdrun
