// Where --sync keeps its files, on the driver's machine and on each host. Hosts that share a home directory share it.
//
//   jobs/NAME/                   one host's copy for one job; afterwards, only what the job wrote. Never removed.
//   cache-1/objects/HASH         file contents
//   cache-1/pins/NAME            lists of the objects that are still needed
//   cache-1/indexes/PROJECT      the hashes of the driver's files, by their stamps
//   cache-1/spares/PROJECT-ID/   the unchanged files of an ended job, with their index, for the next job
//
// The number is the version of the cache's format.
#pragma once

#include <cstdint>
#include <string>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

class SyncStore {
 public:
  /// In the first of the user's data directory, /var/tmp and the temporary directory that is private, writable and has
  /// this much room, and with `runs_programs` is not mounted noexec. Throws std::runtime_error.
  static SyncStore open(std::uint64_t needed_bytes, bool runs_programs);
  /// Throws std::system_error.
  explicit SyncStore(std::string root);

  const std::string& root() const { return root_; }
  std::string jobs() const { return root_ + "/jobs"; }
  std::string objects() const { return cache() + "/objects"; }
  std::string pins() const { return cache() + "/pins"; }
  std::string indexes() const { return cache() + "/indexes"; }
  std::string spares() const { return cache() + "/spares"; }

 private:
  std::string cache() const { return root_ + "/cache-1"; }

  std::string root_;
};

/// A file name that stands for a directory of the driver's.
std::string project_of(const std::string& directory);

}  // namespace hvdrun
