#pragma once

#include <string>
#include <string_view>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Any bytes as the text of an element or a quoted attribute. A terminal's colours are dropped, and other control
/// characters made visible. Past `limit` bytes, the text is cut.
std::string html_text(std::string_view text, std::size_t limit = 1000);

/// Seconds since the job's start, as the charts' axes show them: "0:12", "3:05:00", "2d 03:05:00".
std::string elapsed_text(double seconds);

}  // namespace hvdrun
