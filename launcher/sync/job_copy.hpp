#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "launcher/sync/object_store.hpp"

namespace hvdrun {

/// A directory of one job on one host, which no other job uses, and which shares no file with the store.
///
/// Copying thousands of files for each job would be slow. So the files that a job leaves unchanged are moved out
/// afterwards, as a spare, which the next job of that project takes over and brings up to date. What a job has written
/// is never moved. Python's __pycache__ counts as unchanged.
///
/// All of it blocks, and throws std::system_error.
class JobCopy : NonMovable {
 public:
  /// `name` is the directory's, with a number added if it is taken. `on_progress` is called often, and may throw.
  JobCopy(SyncStore store, std::string project, const std::string& name, std::vector<FileEntry> wanted,
          std::function<void()> on_progress);

  const SyncStore& store() const { return store_; }
  const std::string& directory() const { return directory_; }

  /// Takes over a spare. Returns one file for each content that the store still lacks.
  std::vector<FileEntry> begin();
  /// Once the store has those, makes all that is wanted.
  void complete();
  /// Once the job's processes have gone.
  wire::CopyClosed close();

 private:
  FileIndex take_spare() const;
  /// Keeps the entries of a spare that are as wanted, and removes the others.
  void keep_wanted(const std::string& directory, const FileIndex& wanted, const FileIndex& known);
  void create(const FileEntry& entry);
  bool is_unchanged(const FileEntry& made, const FileStamp& now) const;
  /// Returns whether all in the directory is unchanged. If not, adds the topmost unchanged paths to `unchanged`.
  bool sort_out(const std::string& directory, std::vector<std::string>& unchanged, wire::CopyClosed& written);
  void leave_spare(const std::vector<std::string>& unchanged);
  std::string full_path(const std::string& path) const { return directory_ + "/" + path; }

  SyncStore store_;
  std::string project_;
  std::string directory_;
  std::vector<FileEntry> wanted_;
  std::function<void()> on_progress_;
  std::unique_ptr<ObjectPin> pin_;
  bool is_in_memory_ = false;
  FileIndex present_;  ///< With this host's stamps.
};

}  // namespace hvdrun
