// Reads hostfiles and config files in any common encoding.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// UTF-8 with LF line ends, from UTF-8, UTF-16 or UTF-32 with any line ends. Drops byte-order marks and invisible
/// characters, and makes a no-break space a plain one. Bytes of other encodings pass through.
std::string normalize_text(std::string_view bytes);

/// Reads a file or pipe and normalizes it. `what` names it in the UsageError, such as "hostfile".
std::string read_text_file(const std::string& path, std::string_view what, std::size_t limit);

}  // namespace hvdrun
