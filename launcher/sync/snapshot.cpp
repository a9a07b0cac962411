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

/// What `python -m MODULE` runs.
std::vector<std::string> module_files(std::string_view module) {
  std::vector<std::string> files;
  std::string path = ".";
  for (const std::string_view name : split(module, '.')) {
    path.append("/").append(name);
    files.push_back(path + "/__init__.py");
  }
  files.insert(files.end(), {path + ".py", path + "/__main__.py"});
  return files;
}

/// The working directory, the program, and the first script or module after it, with the targets of links to them.
std::set<std::string> required_paths(const SnapshotRequest& request) {
  const std::vector<std::string>& command = request.command;
  std::vector<std::string> code;
  if (!command.empty() && !is_python(command.front())) code.push_back(command.front());
  const auto script = std::ranges::find_if(
      command, [](const std::string& word) { return word.ends_with(".py") || word.ends_with(".sh") || word == "-m"; });
  if (script != command.end() && *script != "-m") {
    code.push_back(*script);
  } else if (script != command.end() && script + 1 != command.end()) {
    for (std::string& file : module_files(script[1])) code.push_back(std::move(file));
  }
  std::set<std::string> paths;
  const auto add = [&](const fs::path& path) {
    if (const auto relative = path_within(request.directory, request.alias, path)) paths.insert(*relative);
  };
  add(request.working_directory);
  for (const std::string& word : code) {
    const fs::path file = named_file(request, word);
    if (file.empty()) continue;
    add(file);
    add(fs::canonical(file));
  }
  return paths;
}

std::string user_ignore_file(const Environment& environment) {
  return lookup(environment, "XDG_CONFIG_HOME").value_or(lookup(environment, "HOME").value_or("") + "/.config") +
         "/git/ignore";
}

/// A program that lies outside the directory, and is no tool of the system's. An interpreter is of no use alone.
fs::path outside_program(const SnapshotRequest& request) {
  if (request.command.empty()) return {};
  const std::string& word = request.command.front();
  const fs::path file = named_file(request, word);
  const bool is_from_path = word.find('/') == std::string::npos && !word.ends_with(".py");
  if (file.empty() || is_python(word) || (is_from_path && !runs_own_program(request))) return {};
  fs::path target = fs::canonical(file);
  const bool is_inside = path_within(request.directory, request.alias, file) && path_within(request.directory, target);
  return is_inside ? fs::path() : target;
}

/// Gives files their hashes, and puts their contents into the store.
class ContentReader {
 public:
  ContentReader(const SyncStore& store, const std::string& project, std::int64_t now,
                std::function<void(std::uint64_t)> on_read)
      : store_(store), index_file_(store.indexes() + "/" + project), now_(now), on_read_(std::move(on_read)) {}

  /// False if the file has gone since the scan, as an editor's swap file does.
  bool read(const std::string& source, FileEntry& file) try {
    const auto known = known_.find(source);
    const bool is_known = known != known_.end() && known->second.stamp == file.stamp;
    // Reading a file twice is quicker than storing one that the store has.
    file.content = is_known ? known->second.content : hash_of_file(source, [this] { on_read_(0); });
    if (!has_object(store_, file)) {
      ObjectWriter writer(store_);
      read_blocks(source, [&](std::string_view bytes) { writer.append(bytes); });
      file.content = writer.finish();
      file.stamp.size = writer.size();
    }
    on_read_(file.stamp.size);
    if (file.stamp.changed < now_ - kUnsettledTime) settled_.push_back({source, file.stamp, file.content});
    return true;
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
    return false;
  }

  void save() const { save_index(index_file_, settled_); }

 private:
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
  wire::Snapshot snapshot{.directory = request.directory, .alias = request.alias, .taken_at = file_time_now()};
  if (!request.directory.empty()) {
    const ScanRules rules{.required = required_paths(request),
                          .excluded = SyncStore::open(0, false).root(),
                          .max_bytes = request.max_bytes,
                          .alias = request.alias,
                          .user_ignore_file = user_ignore_file(request.environment)};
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
  const std::size_t first_extra = snapshot.entries.size();
  snapshot.entries.clear();
  snapshot.extras.clear();
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (!is_file(all[index].stamp) || reader.read(sources[index], all[index]))
      (index < first_extra ? snapshot.entries : snapshot.extras).push_back(all[index]);
  }
  reader.save();
  std::erase_if(all, [](const FileEntry& entry) { return is_file(entry.stamp) && entry.content.empty(); });
  return {std::move(snapshot), store, std::make_unique<ObjectPin>(store, project, all)};
} catch (const std::system_error& error) {
  if (error.code() != std::errc::permission_denied) throw;
  throw UsageError(fmt::format("--sync cannot read {}. If the job does not need it, name it in .hvdignore",
                               printable(error.what(), 1000)));
}

/// Equal stamps mean the same files, or an exact clone. What has changed since the snapshot may differ, such as the
/// file that hvdrun's output goes to. That alone proves nothing: a volume that has just been mounted is newer too.
bool sees_directory(const wire::Snapshot& snapshot) {
  const auto is_same = [&](const FileEntry& entry) {
    return stamp_of(snapshot.directory + "/" + entry.path) == entry.stamp;
  };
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
         std::ranges::all_of(snapshot.entries, is_as_expected) && std::ranges::any_of(snapshot.entries, is_same);
}

}  // namespace hvdrun
