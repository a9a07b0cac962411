// File contents by their hash. An object never changes, and appears whole or not at all. All of this blocks, and throws
// std::system_error.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/handles.hpp"
#include "launcher/os/content_hash.hpp"
#include "launcher/sync/file_tree.hpp"
#include "launcher/sync/sync_store.hpp"

namespace hvdrun {

std::string object_path(const SyncStore& store, const std::string& hash);
bool has_object(const SyncStore& store, const FileEntry& file);

/// Calls `take` with each block of a file.
void read_blocks(const std::string& path, const std::function<void(std::string_view)>& take);

class ObjectWriter : NonMovable {
 public:
  explicit ObjectWriter(const SyncStore& store);
  ~ObjectWriter();

  void append(std::string_view bytes);
  std::uint64_t size() const { return size_; }
  /// Returns the hash.
  std::string finish();

 private:
  std::string directory_;
  std::string temporary_;
  UniqueFd file_;
  ContentHash hash_;
  std::uint64_t size_ = 0;
};

/// Keeps the objects of some files from being removed. A long-lived pin needs a Lease on its path.
class ObjectPin : NonMovable {
 public:
  ObjectPin(SyncStore store, std::string project, const std::vector<FileEntry>& entries);
  /// It becomes the project's latest pin, which lasts for kCacheLifetime, and the objects that no pin names are
  /// removed.
  ~ObjectPin();

  const std::string& path() const { return path_; }

 private:
  SyncStore store_;
  std::string project_;
  std::string path_;
  std::string hashes_;
};

/// `on_progress` is called for each block.
std::string hash_of_file(const std::string& path, const std::function<void()>& on_progress);

}  // namespace hvdrun
