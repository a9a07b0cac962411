#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "launcher/base/namespace.hpp"
#include "worker_runtime/protocol/commit_store.hpp"

namespace hvdrun {

/// The memory files that hold the commits of this host's elastic workers, by worker number. They outlive the workers.
class CommitStores {
 public:
  /// A session that follows one that entered elastic::run belongs to a later program of the same worker. It neither
  /// gets commits nor leaves any, since a restart would begin with the first program.
  void begin_session(int worker);
  void entered_run(int worker) { stores_[worker].has_entered_run = true; }
  bool had_elastic_run(int worker) { return stores_[worker].had_elastic_run; }

  /// The worker's own files, unless a retired worker has left a newer commit.
  const protocol::StoreFiles& files_for(int worker);
  std::uint64_t commits(int worker) const;
  std::uint64_t max_commits() const;

  /// Keeps the worker's commit as the spare, if it is the newest.
  void retire(int worker);
  void drop_spare() { spare_.reset(); }

 private:
  struct Store {
    std::optional<protocol::StoreFiles> files;
    bool has_entered_run = false;
    bool had_elastic_run = false;
  };

  std::map<int, Store> stores_;
  std::optional<protocol::StoreFiles> spare_;
};

}  // namespace hvdrun
