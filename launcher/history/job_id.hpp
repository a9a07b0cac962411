#pragma once

#include <string>
#include <string_view>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Ten random characters, so that machines with a shared home need not agree on anything. The first is a letter, so no
/// id looks like a process id.
std::string new_job_id();
bool is_job_id(std::string_view text);

}  // namespace hvdrun
