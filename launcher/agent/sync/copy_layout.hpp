#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/agent/job_command.hpp"
#include "launcher/sync/file_tree.hpp"

namespace hvdrun {

/// What a host takes of a snapshot, and where that lies in its copy: the directory under its own name, and the extras
/// in .hvdrun beside it.
class CopyLayout {
 public:
  /// Nothing if the host has all that the command needs. Blocks. Throws std::runtime_error.
  static std::optional<CopyLayout> choose(const wire::Snapshot& snapshot, const JobCommand& command);

  /// The same for all copies that can take over each other's files.
  std::string project() const;
  /// The directory's name in the copy.
  std::string name() const;
  std::vector<FileEntry> entries() const;

  /// Where in `copy` the job writes.
  std::string job_directory(const std::string& copy) const { return has_directory_ ? copy + "/" + name() : copy; }
  /// Makes the command run in `copy`. Blocks.
  JobCommand relocate(JobCommand command, const std::string& copy) const;

 private:
  CopyLayout(const wire::Snapshot& snapshot, bool has_directory)
      : snapshot_(&snapshot), has_directory_(has_directory) {}

  const wire::Snapshot* snapshot_;
  bool has_directory_;
};

}  // namespace hvdrun
