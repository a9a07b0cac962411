#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "launcher/sync/object_store.hpp"

namespace hvdrun {

struct SnapshotRequest {
  std::string directory;  ///< Absolute. Empty to take only the program and libhvd.
  std::string alias;      ///< Its path in the user's shell, where links lead to it.
  std::string working_directory;
  std::vector<std::string> command;
  Environment environment;  ///< For its PATH and HOME.
  std::uint64_t max_bytes = 0;
};

/// What the driver offers its hosts. The contents are in the store, so later edits do not change them.
struct StoredSnapshot {
  wire::Snapshot snapshot;
  SyncStore store;
  std::unique_ptr<ObjectPin> pin;
};

/// Whether the command's program is this install's hvd-bench.
bool runs_own_program(const SnapshotRequest& request);

/// `progress` gets the bytes that have been read, and their total. Blocks. Throws UsageError and std::runtime_error.
StoredSnapshot take_snapshot(const SnapshotRequest& request,
                             const std::function<void(std::uint64_t, std::uint64_t)>& progress);

/// Whether this host has the snapshot's directory itself, and not just one at the same path. Blocks.
bool sees_directory(const wire::Snapshot& snapshot);

}  // namespace hvdrun
