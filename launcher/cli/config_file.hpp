// Horovod's YAML config file.
#pragma once

#include <string>
#include <vector>

#include "launcher/cli/option_values.hpp"

namespace hvdrun {

inline constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 20;
inline constexpr int kMaxConfigDepth = 32;
inline constexpr int kMaxConfigAliases = 1000;

struct ConfigFile {
  OptionValues values;  ///< `controller` appears as --mpi or --gloo.
  std::vector<std::string> warnings;
};

/// Both throw UsageError, with the file and line.
ConfigFile parse_config(const std::string& text, const std::string& path);
ConfigFile read_config_file(const std::string& path);

}  // namespace hvdrun
