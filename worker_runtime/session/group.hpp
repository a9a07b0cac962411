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
  PointToPoint::HasLeft has_left;  ///< Takes a rank of the job.
  int generation = 0;
};

/// What stands behind a Communicator: the world or a process set, with this rank in it or not.
class Group : common::NonMovable {
 public:
  /// A group is made in steps, because opening its backend needs its interruption. `id` must be the same on all ranks.
  explicit Group(int id) : id_(id) {}
  ~Group() { close(); }

  /// Ranks of the job, ascending.
  void set_members(std::vector<int> members) { members_ = std::move(members); }
  /// On a member, before it waits for the others.
  void publish_progress(ProgressWriter& progress_writer) { progress_writer_.emplace(progress_writer, id_); }
  /// After close(). Not beside on_departure().
  void withdraw_progress() { progress_writer_.reset(); }
  /// On the members, all at the same time.
  void open(std::unique_ptr<Backend> backend, const GroupContext& context);
  /// Stops the engine and closes the connections, waiting for no peer.
  void close();

  int id() const { return id_; }
  const std::vector<int>& members() const { return members_; }
  Interruption& interruption() { return interruption_; }
  GroupProgressWriter& progress_writer() { return progress_writer_.value(); }
  /// Ends the waits for a rank of the job, if it is a member. Safe from any thread.
  void on_departure(int rank, bool grace_expired);

  bool included() const { return is_open_; }

  /// These throw UsageError on a rank that is not included.
  const Topology& topology() const;
  Engine& engine();
  /// Null on a rank that is not included.
  RankGpu* gpu() const { return gpu_.get(); }

  /// Until close().
  Backend& backend() { return collectives_->backend(); }

 private:
  int id_;
  std::vector<int> members_;
  Interruption interruption_;
  std::optional<GroupProgressWriter> progress_writer_;
  std::optional<Topology> topology_;
  std::unique_ptr<HierarchicalCollectives> collectives_;
  std::shared_ptr<RankGpu> gpu_;
  std::optional<GpuExecutor> gpu_executor_;
  std::shared_ptr<Engine> engine_;
  std::atomic<bool> is_open_ = false;  ///< Set last, and for good.
};

}  // namespace hvd::detail
