#pragma once

#include <span>
#include <string>
#include <vector>

#include "launcher/cli/option_values.hpp"

namespace hvdrun {

struct CommandLine {
  OptionValues values;
  std::vector<const Option*> order;  ///< The flags as they came.
  std::vector<std::string> command;
};

/// Reads the arguments by the rules of Python's argparse, as horovodrun does: --flag=value, -np=2, -p22, and unique
/// prefixes of Horovod's and torchrun's flags. A _ stands for a -. The first other word begins the command. Throws
/// UsageError.
CommandLine parse_command_line(std::span<const std::string> arguments);

}  // namespace hvdrun
