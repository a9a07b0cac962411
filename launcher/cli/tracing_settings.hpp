#pragma once

#include <string>
#include <vector>

#include "launcher/cli/option_values.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

struct TracingSettings {
  wire::Tracing wanted;
  std::string timeline_file;
  std::vector<std::string> skipped_words;
};

/// `variables` are those that the workers will have.
TracingSettings read_tracing(const OptionValues& values, const Environment& variables);

}  // namespace hvdrun
