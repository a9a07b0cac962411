#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker_runtime/engine/engine.hpp"

namespace hvd::detail {

/// What the groups of a session share.
struct GroupContext {
  Tunables tunables;
  Log log;
  HostResources resources;
  std::vector<int> hosts;  ///< By rank in the job.
  bool background_threads = true;
  std::string host;  ///< This one's name.
  std::shared_ptr<RankGpu> gpu;
  KeyValueStore* store = nullptr;  ///< Null without an agent.
  int generation = 0;
};

/// What stands behind a Communicator: the world or a process set, with this rank in it or not.
class Group : common::NonMovable {
 public:
  /// A group is made in steps, because opening its backend needs its interruption.
  Group() = default;
  ~Group() { shut_down(); }

  /// Ranks of the job, ascending.
  void set_members(std::vector<int> members) { members_ = std::move(members); }
  /// On a member, before it waits for the others. `id` must be the same on all.
  void show_on(ProgressWriter& progress_writer, int id) {
    id_ = id;
    progress_writer_.emplace(progress_writer, id);
  }
  /// On the members, all at the same time.
  void open(std::unique_ptr<Backend> backend, const GroupContext& context);
  /// Stops the engine and closes the connections, waiting for no peer.
  void shut_down();

  const std::vector<int>& members() const { return members_; }
  Interruption& interruption() { return interruption_; }
  GroupProgressWriter& progress_writer() { return progress_writer_.value(); }
  /// hvdrun ends a transfer that waits for this member, since MPI cannot.
  void note_gone(int rank) {
    if (progress_writer_) progress_writer_->note_gone(rank);
  }
  bool included() const { return topology_.has_value(); }

  /// These throw UsageError on a rank that is not included.
  const Topology& topology() const;
  Engine& engine();
  RankGpu& gpu() { return *gpu_; }

  /// See Backend::make_progress.
  void make_progress() { collectives_->backend().make_progress(); }

  /// From within one of this group's operations; see Backend::subgroup.
  std::unique_ptr<Backend> split_off(const std::vector<int>& ranks, Interruption& interruption) {
    return collectives_->backend().subgroup(ranks, interruption);
  }

 private:
  int id_ = 0;
  std::vector<int> members_;
  Interruption interruption_;
  std::optional<GroupProgressWriter> progress_writer_;
  std::optional<Topology> topology_;
  std::unique_ptr<HierarchicalCollectives> collectives_;
  std::shared_ptr<RankGpu> gpu_;
  std::optional<GpuExecutor> gpu_executor_;
  std::shared_ptr<Engine> engine_;
};

}  // namespace hvd::detail
