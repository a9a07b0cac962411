#pragma once

#include <string>

#include "launcher/namespace.hpp"

namespace hvdrun {

std::string help_text();
/// In horovodrun's "[X] NAME" form.
std::string check_build_text();

}  // namespace hvdrun
