// Figures as the tables and the page show them.
#pragma once

#include <string>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// "201 ms", "4.5 s", "3 min 5 s", "2 h 10 min", "6 d 23 h".
std::string time_span_text(double seconds);
/// "812 MiB", "12.5 GiB".
std::string memory_text(double bytes);
/// Unix seconds in the local time zone, as strftime(3) formats them.
std::string clock_text(double time, const char* format);
/// As a shell would take it, with control characters escaped.
std::string command_text(const std::vector<std::string>& command, std::size_t limit);

}  // namespace hvdrun
