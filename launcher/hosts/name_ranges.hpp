#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// The names that "ash[08-10,15]" or "r[1-2]n[1-2]" stands for, in order, with zero padding kept.
/// Throws UsageError for a malformed range, and before expanding anything for more than `limit` names.
std::vector<std::string> expand_name_ranges(std::string_view pattern, std::size_t limit);

}  // namespace hvdrun
