#pragma once

#include <string>

#include "launcher/history/records.hpp"

namespace hvdrun {

/// The page of --report: one HTML file that loads nothing. All but the charts can be read without scripts.
std::string job_page(const Record& record);

}  // namespace hvdrun
