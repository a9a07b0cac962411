#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "launcher/sync/file_tree.hpp"

namespace hvdrun {

inline constexpr std::size_t kMaxSyncEntries = 100'000;

struct ScanRules {
  std::set<std::string> required;  ///< Paths that are taken although they are ignored.
  std::string excluded;            ///< An absolute path that is never taken.
  std::uint64_t max_bytes = UINT64_MAX;
  std::size_t max_entries = kMaxSyncEntries;
  std::string alias;             ///< Another absolute path to the directory, if there is one.
  std::string user_ignore_file;  ///< Git's, for all repositories.
};

/// What --sync takes of an absolute directory, beginning with ".". Files get no content yet. An absolute link into the
/// directory becomes a relative one. Throws UsageError past a limit, and std::system_error.
std::vector<FileEntry> scan_directory(const std::string& directory, const ScanRules& rules);

}  // namespace hvdrun
