#include "launcher/transport/ssh/ssh_patterns.hpp"

#include <fnmatch.h>

#include <string>

namespace hvdrun {

bool matches_ssh_pattern(std::string_view pattern, std::string_view name) {
  if (pattern.find_first_of("*?") == std::string_view::npos) return pattern == name;
  std::string escaped;
  for (const char letter : pattern) {
    if (letter == '[' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return ::fnmatch(escaped.c_str(), std::string(name).c_str(), 0) == 0;
}

bool matches_ssh_patterns(std::span<const std::string_view> patterns, std::string_view name) {
  bool matched = false;
  for (const std::string_view pattern : patterns) {
    const bool negated = pattern.starts_with('!');
    if (!matches_ssh_pattern(pattern.substr(negated ? 1 : 0), name)) continue;
    if (negated) return false;
    matched = true;
  }
  return matched;
}

}  // namespace hvdrun
