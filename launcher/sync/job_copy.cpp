#include "launcher/sync/job_copy.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <unordered_set>

#include "common/files.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kWrittenPathsShown = 3;

bool is_python_cache(const FileEntry& entry) {
  return is_directory(entry.stamp) && name_in(entry.path) == "__pycache__";
}

bool is_on_tmpfs(const std::string& path) {
  struct statfs system {};
  return ::statfs(path.c_str(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

/// The owner can always change a directory, since it has to be filled and moved.
mode_t permissions_of(const FileStamp& stamp) {
  return (stamp.mode & ACCESSPERMS) | (is_directory(stamp) ? S_IRWXU : 0);
}

bool is_as_wanted(const FileEntry& present, const FileEntry& wanted) {
  if (is_link(wanted.stamp)) return is_link(present.stamp) && present.content == wanted.content;
  return is_file(present.stamp) && is_file(wanted.stamp) && present.content == wanted.content &&
         permissions_of(present.stamp) == permissions_of(wanted.stamp) &&
         present.stamp.modified == wanted.stamp.modified;
}

void copy_object(const SyncStore& store, const FileEntry& entry, const std::string& path,
                 const std::function<void()>& on_progress) {
  UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file) throw_errno(path);
  if (entry.stamp.size > 0) {
    read_blocks(object_path(store, entry.content), [&](std::string_view bytes) {
      errno = write_all(file.get(), bytes);
      if (errno != 0) throw_errno(path);
      on_progress();
    });
  }
  const std::chrono::nanoseconds modified(entry.stamp.modified);
  const auto seconds = std::chrono::floor<std::chrono::seconds>(modified);
  const std::array<timespec, 2> times = {{{0, UTIME_OMIT}, {seconds.count(), (modified - seconds).count()}}};
  if (::fchmod(file.get(), permissions_of(entry.stamp)) != 0 || ::futimens(file.get(), times.data()) != 0 ||
      ::close(file.release()) != 0) {
    throw_errno(path);
  }
}

}  // namespace

JobCopy::JobCopy(SyncStore store, std::string project, const std::string& name, std::vector<FileEntry> wanted,
                 std::function<void()> on_progress)
    : store_(std::move(store)),
      project_(std::move(project)),
      directory_(store_.jobs() + "/" + name),
      wanted_(std::move(wanted)),
      on_progress_(std::move(on_progress)) {
  for (int number = 2; ::mkdir(directory_.c_str(), S_IRWXU) != 0; ++number) {
    if (errno != EEXIST) throw_errno(directory_);
    directory_ = fmt::format("{}/{}-{}", store_.jobs(), name, number);
  }
}

std::vector<FileEntry> JobCopy::begin() {
  pin_ = std::make_unique<ObjectPin>(store_, project_, wanted_);
  FileIndex wanted;
  for (const FileEntry& entry : wanted_) wanted.emplace(entry.path, entry);
  keep_wanted(".", wanted, take_spare());
  std::vector<FileEntry> missing;
  std::unordered_set<std::string> seen;
  for (const FileEntry& entry : wanted_) {
    if (!is_file(entry.stamp) || present_.contains(entry.path) || seen.contains(entry.content)) continue;
    seen.insert(entry.content);
    if (!has_object(store_, entry)) missing.push_back(entry);
    on_progress_();
  }
  return missing;
}

/// The rename decides between jobs that want the same spare. A spare without its index is still being made.
FileIndex JobCopy::take_spare() const {
  for (const FileEntry& entry : list_directory(store_.spares(), ".")) {
    const std::string spare = store_.spares() + "/" + entry.path;
    if (!entry.path.starts_with(project_) || !stamp_of(spare + "/index")) continue;
    if (::rename((spare + "/files").c_str(), directory_.c_str()) != 0) continue;
    FileIndex index = load_index(spare + "/index");
    std::error_code ignored;
    std::filesystem::remove_all(spare, ignored);
    return index;
  }
  return {};
}

void JobCopy::keep_wanted(const std::string& directory, const FileIndex& wanted, const FileIndex& known) {
  bool has_changed = false;
  for (FileEntry& entry : list_directory(directory_, directory)) {
    on_progress_();
    const auto want = wanted.find(entry.path);
    const auto knew = known.find(entry.path);
    if (want == wanted.end() && is_python_cache(entry)) continue;
    if (want != wanted.end() && is_directory(want->second.stamp) && is_directory(entry.stamp)) {
      keep_wanted(entry.path, wanted, known);
      present_.emplace(entry.path, entry);
    } else if (want != wanted.end() && knew != known.end() && knew->second.stamp == entry.stamp &&
               is_as_wanted(knew->second, want->second)) {
      present_.insert(*knew);
    } else {
      std::filesystem::remove_all(full_path(entry.path));
      has_changed = true;
    }
  }
  // Python would miss an edit that keeps a file's size and the second of its time.
  const std::string cache = directory + "/__pycache__";
  if (has_changed && !present_.contains(cache)) std::filesystem::remove_all(full_path(cache));
}

void JobCopy::complete() {
  for (const FileEntry& entry : wanted_) {
    const auto present = present_.find(entry.path);
    if (present == present_.end()) {
      create(entry);
    } else if (is_directory(entry.stamp) && (present->second.stamp.mode & ACCESSPERMS) != permissions_of(entry.stamp)) {
      ::chmod(full_path(entry.path).c_str(), permissions_of(entry.stamp));
    }
  }
  pin_.reset();
}

void JobCopy::create(const FileEntry& entry) {
  on_progress_();
  const std::string path = full_path(entry.path);
  try {
    if (is_file(entry.stamp)) {
      copy_object(store_, entry, path, on_progress_);
    } else if (is_link(entry.stamp)) {
      if (::symlink(entry.content.c_str(), path.c_str()) != 0) throw_errno(path);
    } else if (::mkdir(path.c_str(), S_IRWXU) != 0 || ::chmod(path.c_str(), permissions_of(entry.stamp)) != 0) {
      throw_errno(path);
    }
  } catch (...) {
    // Half a file would later be taken for one that the job wrote.
    ::remove(path.c_str());
    throw;
  }
  present_.emplace(entry.path, FileEntry{entry.path, stamp_of(path).value(), entry.content});
}

wire::CopyClosed JobCopy::close() {
  pin_.reset();
  wire::CopyClosed written;
  std::vector<std::string> unchanged;
  is_in_memory_ = is_on_tmpfs(directory_);
  const bool is_whole = sort_out(".", unchanged, written);
  leave_spare(is_whole ? std::vector<std::string>{""} : unchanged);
  return written;
}

bool JobCopy::is_unchanged(const FileEntry& made, const FileStamp& now) const {
  if (made.stamp != now) return false;
  // There, a write through a mapping can leave the stamp as it is.
  return !is_in_memory_ || !is_file(now) || hash_of_file(full_path(made.path), on_progress_) == made.content;
}

bool JobCopy::sort_out(const std::string& directory, std::vector<std::string>& unchanged, wire::CopyClosed& written) {
  const std::uint64_t written_before = written.count;
  std::vector<std::string> own;
  for (FileEntry& entry : list_directory(directory_, directory)) {
    on_progress_();
    const auto made = present_.find(entry.path);
    const bool is_ours = made != present_.end();
    if (is_ours && is_directory(made->second.stamp) && is_directory(entry.stamp)) {
      if (sort_out(entry.path, unchanged, written)) own.push_back(std::move(entry.path));
    } else if (is_ours ? is_unchanged(made->second, entry.stamp) : is_python_cache(entry)) {
      own.push_back(std::move(entry.path));
    } else {
      ++written.count;
      if (written.first_paths.size() < kWrittenPathsShown) written.first_paths.push_back(entry.path);
      present_.erase(entry.path);
    }
  }
  if (written.count == written_before) return true;
  unchanged.insert(unchanged.end(), own.begin(), own.end());
  return false;
}

/// An empty path is the whole directory. What cannot be moved stays where it is.
void JobCopy::leave_spare(const std::vector<std::string>& unchanged) {
  const std::string spare = fmt::format("{}/{}-{}", store_.spares(), project_, random_token(16));
  std::error_code ignored;
  for (const std::string& path : unchanged) {
    on_progress_();
    const std::filesystem::path target = path.empty() ? spare + "/files" : fmt::format("{}/files/{}", spare, path);
    std::filesystem::create_directories(target.parent_path(), ignored);
    if (::rename(full_path(path).c_str(), target.c_str()) != 0 || !present_.contains(path)) continue;
    // A rename changes the stamp.
    present_.at(path).stamp = stamp_of(target).value_or(FileStamp{});
  }
  std::vector<FileEntry> entries;
  entries.reserve(present_.size());
  for (auto& [path, entry] : present_) entries.push_back(std::move(entry));
  present_.clear();
  save_index(spare + "/index", entries);
}

}  // namespace hvdrun
