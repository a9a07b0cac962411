#pragma once

#include <string>
#include <string_view>

#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// From what PyTorch's @record writes to TORCHELASTIC_ERROR_FILE. Empty for any other text.
wire::RecordedError parse_error_file(std::string_view text);
wire::RecordedError read_error_file(const std::string& path);

}  // namespace hvdrun
