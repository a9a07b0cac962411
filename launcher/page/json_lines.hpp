#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Visits each line of a file, which may be missing. A line is skipped if it is no JSON, or if `visit` throws
/// nlohmann's exception for it. Returns how many were, without a last one that was still being written.
inline int read_json_lines(const std::filesystem::path& path, const std::function<void(const nlohmann::json&)>& visit) {
  int damaged = 0;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    try {
      visit(nlohmann::json::parse(line));
    } catch (const nlohmann::json::exception&) {
      damaged += file.eof() ? 0 : 1;
    }
  }
  return damaged;
}

/// Keeps sums finite, and conversions to integers defined.
inline double bounded_number(const nlohmann::json& value, double max = 1e15) {
  return std::clamp(value.get<double>(), 0.0, max);
}

}  // namespace hvdrun
