#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

struct PruningRule {
  std::chrono::hours max_age{30 * 24};  ///< Since the job's end.
  std::size_t max_records = 1000;
  std::uintmax_t max_bytes = std::uintmax_t{2} << 30;
  std::chrono::hours interval{1};  ///< Between two prunings.
};

/// Removes the records that are too old, and those that ended first while there are too many or they are too large.
/// Those of running jobs stay, and do not count. Ignores errors.
void prune_records(const std::filesystem::path& place, const PruningRule& rule = {});

}  // namespace hvdrun
