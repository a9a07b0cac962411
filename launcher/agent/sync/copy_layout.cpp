#include "launcher/agent/sync/copy_layout.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <stdexcept>

#include "common/text.hpp"
#include "launcher/os/spawn.hpp"
#include "launcher/sync/snapshot.hpp"

namespace hvdrun {
namespace {

constexpr std::string_view kExtras = ".hvdrun";

bool has_program(const JobCommand& command) {
  const std::string& word = command.words.at(0);
  if (word.find('/') == std::string::npos && is_on_path(word, command.environment)) return true;
  std::error_code ignored;
  return std::filesystem::is_regular_file(std::filesystem::path(command.directory) / word, ignored);
}

}  // namespace

std::optional<CopyLayout> CopyLayout::choose(const wire::Snapshot& snapshot, const JobCommand& command) {
  if (!snapshot.directory.empty() && !sees_directory(snapshot)) {
    if (path_within(snapshot.directory, snapshot.alias, command.directory)) return CopyLayout(snapshot, true);
    throw std::runtime_error(
        fmt::format("its working directory {} is not in {}", quote(command.directory), quote(snapshot.directory)));
  }
  const bool lacks_program = !snapshot.program.empty() && !has_program(command);
  if (lacks_program || (!snapshot.directory.empty() && !stamp_of(snapshot.library))) return CopyLayout(snapshot, false);
  return std::nullopt;
}

std::string CopyLayout::project() const { return project_of(has_directory_ ? snapshot_->directory : ""); }

std::string CopyLayout::name() const {
  const std::string_view own = name_in(snapshot_->directory);
  return std::string(own.empty() || own == kExtras ? "files" : own);
}

std::vector<FileEntry> CopyLayout::entries() const {
  std::vector<FileEntry> entries;
  const auto add = [&](std::string_view parent, FileEntry entry) {
    entry.path = entry.path == "." ? std::string(parent) : fmt::format("{}/{}", parent, entry.path);
    entries.push_back(std::move(entry));
  };
  for (const char* directory : {".", "bin", "lib", "lib/hvd"}) add(kExtras, {directory, {.mode = S_IFDIR | S_IRWXU}});
  for (const FileEntry& entry : snapshot_->extras) add(kExtras, entry);
  if (!has_directory_) return entries;
  const std::string parent = name();
  for (const FileEntry& entry : snapshot_->entries) add(parent, entry);
  return entries;
}

JobCommand CopyLayout::relocate(JobCommand command, const std::string& copy) const {
  // What was left out of the copy may still be on the host, at its own path.
  const auto in_copy = [&](const std::string& path) {
    const auto relative = has_directory_ && path.starts_with('/')
                              ? path_within(snapshot_->directory, snapshot_->alias, path)
                              : std::nullopt;
    if (!relative) return path;
    const std::string moved = job_directory(copy) + (*relative == "." ? "" : "/" + *relative);
    return stamp_of(moved) ? moved + (path.ends_with('/') ? "/" : "") : path;
  };
  command.directory = in_copy(command.directory);
  for (std::string& word : command.words) {
    const std::size_t value = word.starts_with('/') ? 0 : word.find('=') + 1;
    word = word.substr(0, value) + in_copy(word.substr(value));
  }
  for (auto& [name, value] : command.environment) {
    if (!name.ends_with("PATH")) continue;
    std::vector<std::string> paths;
    for (const std::string_view path : split(value, ':')) paths.push_back(in_copy(std::string(path)));
    value = join(paths, ":");
  }
  const std::string extras = fmt::format("{}/{}/", copy, kExtras);
  std::string& libraries = command.environment["LD_LIBRARY_PATH"];
  libraries += fmt::format("{}{}lib", libraries.empty() ? "" : ":", extras);
  if (!snapshot_->program.empty() && !has_program(command)) command.words.front() = extras + snapshot_->program;
  return command;
}

}  // namespace hvdrun
