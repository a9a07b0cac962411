#include "launcher/sync/sync_store.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>
#include <stdexcept>

#include "common/environment.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/os/content_hash.hpp"
#include "launcher/os/system.hpp"
#include "launcher/sync/file_tree.hpp"

namespace hvdrun {
namespace {

/// Why the directory, which is made if need be, will not do; empty if it will.
std::string problem_with(const std::string& root, std::uint64_t needed_bytes, bool runs_programs) {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(root).parent_path(), ignored);
  struct stat status {};
  struct statvfs mount {};
  if ((::mkdir(root.c_str(), S_IRWXU) != 0 && errno != EEXIST) || ::lstat(root.c_str(), &status) != 0 ||
      ::statvfs(root.c_str(), &mount) != 0) {
    return error_text(errno);
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid()) return "it is a link, or another user's";
  if (runs_programs && (mount.f_flag & ST_NOEXEC) != 0) return "it is mounted noexec";
  if (mount.f_blocks > 0 && mount.f_bavail * mount.f_frsize < needed_bytes) {
    return fmt::format("it has less than {} free", size_text(needed_bytes));
  }
  // Only a write shows a quota.
  const int error = replace_file(root + "/README", "hvdrun --sync keeps its files here. jobs/ has what jobs wrote.\n");
  return error == 0 ? "" : error_text(error);
}

}  // namespace

SyncStore SyncStore::open(std::uint64_t needed_bytes, bool runs_programs) {
  const Environment own = read_environment();
  const std::string home = lookup(own, "HOME").value_or(current_account().home);
  const std::string name = fmt::format("/hvdrun-sync-{}", ::geteuid());
  std::vector<std::string> problems;
  for (const std::string& root : {lookup(own, "XDG_DATA_HOME").value_or(home + "/.local/share") + "/hvdrun/sync",
                                  "/var/tmp" + name, lookup(own, "TMPDIR").value_or("/tmp") + name}) {
    const std::string problem = problem_with(root, needed_bytes, runs_programs);
    if (problem.empty()) return SyncStore(std::filesystem::canonical(root));
    problems.push_back(fmt::format("{}: {}", printable(root), problem));
  }
  throw std::runtime_error(fmt::format("no directory takes the files ({})", join(problems, "; ")));
}

SyncStore::SyncStore(std::string root) : root_(std::move(root)) {
  for (const std::string& part : {jobs(), objects(), pins(), indexes(), spares()}) {
    std::filesystem::create_directories(part);
  }
}

std::string project_of(const std::string& directory) { return ContentHash().add(directory).finish(); }

}  // namespace hvdrun
