#pragma once

#include <span>
#include <string_view>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// OpenSSH's wildcards, `*` and `?`. Letter case matters.
bool matches_ssh_pattern(std::string_view pattern, std::string_view name);

/// Whether one of the patterns matches, and none of those that begin with `!`.
bool matches_ssh_patterns(std::span<const std::string_view> patterns, std::string_view name);

}  // namespace hvdrun
