// Blocking output, for when no event loop runs.
#pragma once

#include <string_view>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Puts "hvdrun: " before each line.
void print_to_stderr(std::string_view text);
/// To stdout. Returns hvdrun's exit status.
int print(std::string_view text);

}  // namespace hvdrun
