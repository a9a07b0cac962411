// The files that hvdrun carries in itself for the page.
#pragma once

#include <string>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Both are whole elements.
std::string page_styles();
std::string page_scripts();

}  // namespace hvdrun
