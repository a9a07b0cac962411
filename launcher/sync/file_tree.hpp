// Reading directories, and keeping lists of their entries. All of it blocks.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "launcher/wire/sync.hpp"

namespace hvdrun {

using wire::FileEntry;
using wire::FileStamp;
using FileIndex = std::unordered_map<std::string, FileEntry>;  ///< By path.

inline bool is_directory(const FileStamp& stamp) { return S_ISDIR(stamp.mode); }
inline bool is_file(const FileStamp& stamp) { return S_ISREG(stamp.mode); }
inline bool is_link(const FileStamp& stamp) { return S_ISLNK(stamp.mode); }

/// Does not follow a link.
std::optional<FileStamp> stamp_of(const std::string& path);
/// The entries of `root`/`directory`, by name, with paths from `root` and no content. `directory` is "." for the root.
/// One that has gone is empty. Throws std::system_error.
std::vector<FileEntry> list_directory(const std::string& root, const std::string& directory);
/// The last component.
std::string_view name_in(std::string_view path);
/// `path` as it is written from `directory`, if it lies in it. Only compares the text.
std::optional<std::string> path_within(const std::string& directory, const std::string& path);
/// The same for a directory that may have a second path.
std::optional<std::string> path_within(const std::string& directory, const std::string& alias, const std::string& path);

/// An index only saves work, so one that cannot be written is left out, and one that cannot be read is empty.
void save_index(const std::string& file, const std::vector<FileEntry>& entries);
FileIndex load_index(const std::string& file);

/// Of the files.
std::uint64_t total_bytes(const std::vector<FileEntry>& entries);
/// "1.5 GiB".
std::string size_text(std::uint64_t bytes);

}  // namespace hvdrun
