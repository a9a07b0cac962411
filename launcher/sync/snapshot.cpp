#include "launcher/sync/snapshot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <filesystem>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/os/plugins.hpp"
#include "launcher/os/python.hpp"
#include "launcher/os/spawn.hpp"
#include "launcher/os/system.hpp"
#include "launcher/sync/scan.hpp"

namespace hvdrun {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kNanoseconds = 1'000'000'000;
/// A file that has changed this recently could change again and keep its stamp, on a file system with coarse times.
constexpr std::int64_t kUnsettledTime = 2 * kNanoseconds;

/// By the clock with which the kernel stamps files.
std::int64_t file_time_now() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return now.tv_sec * kNanoseconds + now.tv_nsec;
}

/// The file that a word of the command names; empty if there is none here.
fs::path named_file(const SnapshotRequest& request, const std::string& word) {
  fs::path path = request.working_directory;
  try {
    path /= find_program(word, request.environment, request.working_directory);
  } catch (const std::system_error&) {
    path /= word;
  }
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) ? path.lexically_normal() : fs::path();
}

/// The program and a script that follows it, with the targets of links to them.
std::set<std::string> required_paths(const SnapshotRequest& request) {
  std::set<std::string> paths;
  for (std::size_t index = 0; index < std::min<std::size_t>(request.command.size(), 2); ++index) {
    const std::string& word = request.command[index];
    const bool is_code = index == 0 ? !is_python(word) : word.ends_with(".py") || word.ends_with(".sh");
    const fs::path file = is_code ? named_file(request, word) : fs::path();
    if (file.empty()) continue;
    for (const fs::path& path : {file, fs::canonical(file)}) {
      if (const auto relative = path_within(request.directory, path)) paths.insert(*relative);
    }
  }
  return paths;
}

/// A program that lies outside the directory, and is no tool of the system's. An interpreter is of no use alone.
fs::path outside_program(const SnapshotRequest& request) {
  if (request.command.empty()) return {};
  const std::string& word = request.command.front();
  const fs::path file = named_file(request, word);
  const bool is_from_path = word.find('/') == std::string::npos && !word.ends_with(".py");
  if (file.empty() || is_python(word) || (is_from_path && !runs_own_program(request))) return {};
  fs::path target = fs::canonical(file);
  const bool is_inside = path_within(request.directory, file) && path_within(request.directory, target);
  return is_inside ? fs::path() : target;
}

/// Gives files their hashes, and puts their contents into the store.
class ContentReader {
 public:
  ContentReader(const SyncStore& store, const std::string& project, std::int64_t now,
                std::function<void(std::uint64_t)> on_read)
      : store_(store), index_file_(store.indexes() + "/" + project), now_(now), on_read_(std::move(on_read)) {}

  void read(const std::string& source, FileEntry& file) {
    const auto known = known_.find(source);
    const bool is_known = known != known_.end() && known->second.stamp == file.stamp;
    // Reading a file twice is quicker than storing one that the store has.
    file.content = is_known ? known->second.content : hash_of(source);
    if (!has_object(store_, file)) {
      ObjectWriter writer(store_);
      read_blocks(source, [&](std::string_view bytes) { writer.append(bytes); });
      file.content = writer.finish();
      file.stamp.size = writer.size();
    }
    on_read_(file.stamp.size);
    if (file.stamp.changed < now_ - kUnsettledTime) settled_.push_back({source, file.stamp, file.content});
  }

  void save() const { save_index(index_file_, settled_); }

 private:
  std::string hash_of(const std::string& source) const {
    ContentHash hash;
    read_blocks(source, [&](std::string_view bytes) {
      hash.add(bytes);
      on_read_(0);
    });
    return hash.finish();
  }

  const SyncStore& store_;
  std::string index_file_;
  FileIndex known_ = load_index(index_file_);
  std::vector<FileEntry> settled_;
  std::int64_t now_;
  std::function<void(std::uint64_t)> on_read_;
};

}  // namespace

bool runs_own_program(const SnapshotRequest& request) {
  std::error_code ignored;
  return !request.command.empty() && name_in(request.command.front()) == "hvd-bench" &&
         fs::equivalent(named_file(request, request.command.front()), program_directory() + "/hvd-bench", ignored);
}

StoredSnapshot take_snapshot(const SnapshotRequest& request,
                             const std::function<void(std::uint64_t, std::uint64_t)>& progress) try {
  wire::Snapshot snapshot{.directory = request.directory, .taken_at = file_time_now()};
  if (!request.directory.empty()) {
    const ScanRules rules{required_paths(request), SyncStore::open(0, false).root(), request.max_bytes};
    snapshot.entries = scan_directory(request.directory, rules);
  }
  std::vector<std::string> sources;
  for (const FileEntry& entry : snapshot.entries) sources.push_back(request.directory + "/" + entry.path);
  const auto add_extra = [&](const fs::path& source, const std::string& path) {
    sources.push_back(fs::canonical(source));
    snapshot.extras.push_back({path, stamp_of(sources.back()).value()});
  };
  snapshot.library = library_directory() / HVD_LIBRARY_SONAME;
  add_extra(snapshot.library, "lib/" HVD_LIBRARY_SONAME);
  add_extra(library_directory() / "hvd" / kMpiPlugin.file, fmt::format("lib/hvd/{}", kMpiPlugin.file));
  if (const fs::path program = outside_program(request); !program.empty()) {
    snapshot.program = fmt::format("bin/{}", name_in(request.command.front()));
    add_extra(program, snapshot.program);
  }

  std::vector<FileEntry> all = snapshot.entries;
  all.insert(all.end(), snapshot.extras.begin(), snapshot.extras.end());
  const std::uint64_t total = total_bytes(all);
  const SyncStore store = SyncStore::open(total, false);
  const std::string project = project_of(request.directory);
  std::uint64_t done = 0;
  ContentReader reader(store, project, snapshot.taken_at, [&](std::uint64_t bytes) {
    done += bytes;
    progress(done, total);
  });
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (is_file(all[index].stamp)) reader.read(sources[index], all[index]);
  }
  reader.save();
  const auto first_extra = all.begin() + std::ssize(snapshot.entries);
  snapshot.entries.assign(all.begin(), first_extra);
  snapshot.extras.assign(first_extra, all.end());
  return {std::move(snapshot), store, std::make_unique<ObjectPin>(store, project, all)};
} catch (const std::system_error& error) {
  if (error.code() != std::errc::permission_denied) throw;
  throw UsageError(fmt::format("--sync cannot read {}. If the job does not need it, name it in .hvdignore",
                               printable(error.what(), 1000)));
}

/// Equal stamps mean the same files, or an exact clone. What has changed since the snapshot may differ, such as the
/// file that hvdrun's output goes to.
bool sees_directory(const wire::Snapshot& snapshot) {
  const auto is_as_expected = [&](const FileEntry& entry) {
    fs::path path = fs::path(snapshot.directory) / entry.path;
    auto stamp = stamp_of(path);
    if (stamp == entry.stamp) return true;
    // Removing a file changes its directory.
    while (!stamp && path != snapshot.directory) {
      path = path.parent_path();
      stamp = stamp_of(path);
    }
    return stamp && stamp->changed >= snapshot.taken_at;
  };
  const auto root = stamp_of(snapshot.directory + "/.");
  return root && root->inode == snapshot.entries.at(0).stamp.inode &&
         std::ranges::all_of(snapshot.entries, is_as_expected);
}

}  // namespace hvdrun
