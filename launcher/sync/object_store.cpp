#include "launcher/sync/object_store.hpp"

#include <fcntl.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <unordered_set>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/os/expiry.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

/// A driver stores its objects before it knows their hashes, and so before it can pin them.
constexpr std::chrono::hours kUnpinnedLifetime{1};

void remove_unpinned(const SyncStore& store) try {
  for (const std::string& part : {store.pins(), store.indexes(), store.spares()}) remove_expired(part, kCacheLifetime);
  std::unordered_set<std::string> pinned;
  for (const FileEntry& pin : list_directory(store.pins(), ".")) {
    const std::string hashes = read_file(store.pins() + "/" + pin.path, SIZE_MAX);
    for (const std::string_view hash : split_words(hashes)) pinned.emplace(hash);
  }
  remove_expired(store.objects(), kUnpinnedLifetime, [&](const std::string& name) { return pinned.contains(name); });
} catch (const std::system_error&) {
  // Another job has just replaced a pin, and will clean up itself.
}

}  // namespace

std::string object_path(const SyncStore& store, const std::string& hash) { return store.objects() + "/" + hash; }

bool has_object(const SyncStore& store, const FileEntry& file) {
  if (file.stamp.size == 0) return true;
  // A crash can leave an object short.
  const auto stamp = stamp_of(object_path(store, file.content));
  return stamp && is_file(*stamp) && stamp->size == file.stamp.size;
}

void read_blocks(const std::string& path, const std::function<void(std::string_view)>& take) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw_errno(path);
  std::array<char, 65536> block;
  while (true) {
    const ssize_t count = ::read(file.get(), block.data(), block.size());
    if (count == 0) return;
    if (count < 0 && errno != EINTR) throw_errno(path);
    if (count > 0) take({block.data(), static_cast<std::size_t>(count)});
  }
}

ObjectWriter::ObjectWriter(const SyncStore& store)
    : directory_(store.objects()),
      temporary_(directory_ + "/new.XXXXXX"),
      file_(::mkostemp(temporary_.data(), O_CLOEXEC)) {
  if (!file_) throw_errno(directory_);
}

ObjectWriter::~ObjectWriter() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void ObjectWriter::append(std::string_view bytes) {
  errno = write_all(file_.get(), bytes);
  if (errno != 0) throw_errno(directory_);
  hash_.add(bytes);
  size_ += bytes.size();
}

std::string ObjectWriter::finish() {
  std::string hash = hash_.finish();
  const std::string path = directory_ + "/" + hash;
  if (::close(file_.release()) != 0) throw_errno(directory_);
  // On NFS, replacing a file breaks other hosts' reads of it.
  if (const auto present = stamp_of(path); present && present->size == size_) return hash;
  if (::rename(temporary_.c_str(), path.c_str()) != 0) throw_errno(directory_);
  temporary_.clear();
  return hash;
}

ObjectPin::ObjectPin(SyncStore store, std::string project, const std::vector<FileEntry>& entries)
    : store_(std::move(store)), project_(std::move(project)), path_(store_.pins() + "/job-" + random_token(16)) {
  for (const FileEntry& entry : entries) {
    if (is_file(entry.stamp)) hashes_.append(entry.content).append("\n");
  }
  errno = replace_file(path_, hashes_);
  if (errno != 0) throw_errno(store_.pins());
}

ObjectPin::~ObjectPin() {
  const std::string latest = store_.pins() + "/" + project_;
  const bool has_changed = try_read_file(latest, SIZE_MAX) != hashes_;
  ::rename(path_.c_str(), latest.c_str());
  if (has_changed) remove_unpinned(store_);
}

std::string hash_of_file(const std::string& path, const std::function<void()>& on_progress) {
  ContentHash hash;
  read_blocks(path, [&](std::string_view bytes) {
    hash.add(bytes);
    on_progress();
  });
  return hash.finish();
}

}  // namespace hvdrun
