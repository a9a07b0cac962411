#pragma once

#include <unistd.h>

#include <array>
#include <climits>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace hvd::common {

using Environment = std::map<std::string, std::string, std::less<>>;

/// From a null-terminated array of NAME=VALUE; by default, this process's.
inline Environment read_environment(const char* const* entries = ::environ) {
  Environment variables;
  for (; entries != nullptr && *entries != nullptr; ++entries) {
    const std::string_view entry = *entries;
    const std::size_t equals = entry.find('=');
    if (equals != std::string_view::npos) variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return variables;
}

/// A variable that is set but empty counts as unset.
inline std::optional<std::string> lookup(const Environment& variables, std::string_view name) {
  const auto found = variables.find(name);
  if (found == variables.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

inline std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

inline void overlay(Environment& base, const Environment& changes) {
  for (const auto& [name, value] : changes) base[name] = value;
}

}  // namespace hvd::common
