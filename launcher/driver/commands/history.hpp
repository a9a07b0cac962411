// --history. The records come newest first.
#pragma once

#include <string>
#include <vector>

#include "launcher/history/records.hpp"

namespace hvdrun {

/// The jobs, and then the hosts that were to blame.
std::string history_tables(const std::vector<Record>& records);
std::string history_document(const std::vector<Record>& records);

}  // namespace hvdrun
