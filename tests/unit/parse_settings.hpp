#pragma once

#include <string>

#include "common/shell_words.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/cli/settings.hpp"
#include "tests/unit/catch.hpp"

/// The settings of a dry run with these arguments, which are written as for a shell.
inline hvdrun::Settings settings_of(const std::string& arguments, const hvdrun::Environment& inherited = {}) {
  return hvdrun::resolve_settings(
      hvdrun::parse_command_line(hvdrun::split_shell_words("--dry-run " + arguments).value()), inherited);
}

inline std::string refusal_of(const std::string& arguments, const hvdrun::Environment& inherited = {}) {
  return message_of<hvdrun::UsageError>([&] { settings_of(arguments, inherited); });
}
