#pragma once

#include <map>
#include <memory>

#include "launcher/wire/commits.hpp"
#include "worker_runtime/protocol/commit_store.hpp"

namespace hvdrun {

/// Shared with whatever is still reading them.
using SharedStore = std::shared_ptr<const protocol::StoreFiles>;

/// The memory files that hold the commits of this host's elastic workers, by worker number. They outlive the workers.
class CommitStores {
 public:
  struct Listed {
    SharedStore files;
    bool is_in_use = false;  ///< A worker may be writing to it.
  };

  /// A session that follows one that entered elastic::run belongs to a later program of the same worker. It neither
  /// gets commits nor leaves any, since a restart would begin with the first program, whose commits stay.
  void begin_session(int worker);
  void entered_run(int worker) { stores_[worker].has_entered_run = true; }
  bool had_elastic_run(int worker) { return stores_[worker].had_elastic_run; }

  /// The worker's own files, unless a retired worker has left a newer commit.
  const protocol::StoreFiles& files_for(int worker);
  /// All but those of later programs.
  std::vector<Listed> list() const;
  bool has_any() const { return !spares_.empty() || newest().stamp.is_agreed(); }
  wire::CommitMark newest_of(int worker) const;
  wire::CommitMark newest() const;

  void ended(int worker) { stores_[worker].has_ended = true; }
  /// Keeps the worker's commits as a spare, unless the spares have all that they could be needed for.
  void retire(int worker);
  /// The ranks have agreed on a state. A later program's agreement leaves the first one's commits.
  void drop_spares();

 private:
  struct Store {
    SharedStore files;
    bool has_entered_run = false;
    bool had_elastic_run = false;
    bool has_ended = false;
  };

  void keep_as_spare(SharedStore files);

  std::map<int, Store> stores_;
  std::vector<SharedStore> spares_;  ///< The newest last.
};

}  // namespace hvdrun
