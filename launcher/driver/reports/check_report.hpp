#pragma once

#include <string>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// What --check-hosts prints, as a table or as JSON.
std::string check_report(const CheckReport& report, const Placement& placement, bool json);

}  // namespace hvdrun
