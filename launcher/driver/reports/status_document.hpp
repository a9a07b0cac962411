// What a job answers to --status.
#pragma once

#include <string>
#include <vector>

#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// Members are only added within a format, so any version can show any other's job.
inline constexpr int kStatusFormat = 1;

std::string status_document(const action::ShowStatus& status, const std::vector<std::string>& command, Seconds uptime);

}  // namespace hvdrun
