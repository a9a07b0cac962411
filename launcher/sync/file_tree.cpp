#include "launcher/sync/file_tree.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "common/files.hpp"
#include "worker_runtime/protocol/codec.hpp"

namespace hvdrun {
namespace {

std::optional<FileStamp> stamp_at(int directory, const char* path) {
  struct stat status {};
  if (::fstatat(directory, path, &status, AT_SYMLINK_NOFOLLOW) != 0) return std::nullopt;
  const auto nanoseconds = [](timespec time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
  return FileStamp{status.st_ino, nanoseconds(status.st_ctim), nanoseconds(status.st_mtim),
                   static_cast<std::uint64_t>(status.st_size), status.st_mode};
}

}  // namespace

std::optional<FileStamp> stamp_of(const std::string& path) { return stamp_at(AT_FDCWD, path.c_str()); }

std::vector<FileEntry> list_directory(const std::string& root, const std::string& directory) {
  const std::string prefix = directory == "." ? "" : directory + "/";
  const std::string path = root + "/" + prefix;
  const CHandle<DIR, ::closedir> stream(::opendir(path.c_str()));
  if (!stream && errno == ENOENT) return {};
  if (!stream) throw_errno(path);
  std::vector<FileEntry> entries;
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(stream.get());
    if (entry == nullptr) break;
    const std::string name = entry->d_name;
    if (name == "." || name == "..") continue;
    const auto stamp = stamp_at(::dirfd(stream.get()), entry->d_name);
    if (!stamp && errno != ENOENT) throw_errno(path + name);
    if (stamp) entries.push_back({prefix + name, *stamp});
  }
  if (errno != 0) throw_errno(path);
  std::sort(entries.begin(), entries.end(), [](const FileEntry& a, const FileEntry& b) { return a.path < b.path; });
  return entries;
}

std::string_view name_in(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::optional<std::string> path_within(const std::string& directory, const std::string& path) {
  std::string relative = std::filesystem::path(path).lexically_normal().lexically_relative(directory);
  if (relative.ends_with('/')) relative.pop_back();
  if (relative.empty() || relative == ".." || relative.starts_with("../")) return std::nullopt;
  return relative;
}

std::optional<std::string> path_within(const std::string& directory, const std::string& alias,
                                       const std::string& path) {
  const auto relative = alias.empty() ? std::nullopt : path_within(alias, path);
  return relative ? relative : path_within(directory, path);
}

void save_index(const std::string& file, const std::vector<FileEntry>& entries) {
  replace_file(file, protocol::encode(entries));
}

FileIndex load_index(const std::string& file) try {
  FileIndex index;
  const std::string bytes = try_read_file(file, protocol::kMaxFrameBytes).value_or("");
  for (FileEntry& entry : protocol::decode<std::vector<FileEntry>>(bytes)) {
    std::string path = entry.path;
    index.emplace(std::move(path), std::move(entry));
  }
  return index;
} catch (const protocol::ProtocolError&) {
  return {};
}

std::uint64_t total_bytes(const std::vector<FileEntry>& entries) {
  std::uint64_t total = 0;
  for (const FileEntry& entry : entries) total += is_file(entry.stamp) ? entry.stamp.size : 0;
  return total;
}

std::string size_text(std::uint64_t bytes) {
  const int shift = bytes >> 30 > 0 ? 30 : bytes >> 20 > 0 ? 20 : 10;
  return fmt::format("{:.1f} {}iB", static_cast<double>(bytes) / (1 << shift), " KMG"[shift / 10]);
}

}  // namespace hvdrun
