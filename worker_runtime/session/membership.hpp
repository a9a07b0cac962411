#pragma once

#include <hvd/session.hpp>

#include "worker_runtime/progress/stall_warner.hpp"
#include "worker_runtime/rendezvous/connection_monitor.hpp"
#include "worker_runtime/rendezvous/rendezvous.hpp"
#include "worker_runtime/session/process_sets.hpp"

namespace hvd::detail {

/// What stands behind a Session, for one generation of the job: joins it, holds its groups, and leaves it.
class Membership : common::NonMovable {
 public:
  /// Without a `job`, it joins the launcher's.
  explicit Membership(const std::optional<StoreJob>& job) : Membership(job, nullptr, false) {}
  ~Membership() { close(); }

  Group& world() { return world_; }
  ProcessSets& sets() { return sets_; }
  ProgressWriter& progress_writer() { return *progress_writer_; }
  RankGpu& gpu() const { return *context_.gpu; }
  const Log& log() const { return context_.log; }

  const BackendInfo& backend_info() const { return backend_info_; }
  void keep_library();
  void switch_timeline(const std::string& path, bool mark_cycles);

  /// Those of the world and of every set.
  void throw_dropped_errors();

  /// Closes every group together with its peers, and waits until all ranks have done so. Where a peer is gone, it goes
  /// alone. Only the first call does anything.
  void leave() noexcept;
  /// Ends this rank's waits, and lets its peers know. Safe from any thread.
  void abort(const std::string& reason);
  /// Frees the threads and connections. Without leave() it waits for no peer, and they learn that this rank is gone.
  void close();

  // For elastic runs.
  bool has_agent() const { return agent() != nullptr; }
  int generation() const { return welcome_.generation; }
  bool can_recover() const { return welcome_.can_recover; }
  bool change_is_due() const { return agent() != nullptr && agent()->change_is_due(); }
  /// The one that the agent holds, where there is an agent.
  std::shared_ptr<protocol::CommitStore> commit_store();
  bool has_checkpoints() const { return welcome_.has_checkpoints; }
  /// Without an agent, there is no better one.
  protocol::CommitAnswer find_commit(const protocol::CommitQuery& query);
  /// Of a commit that find_commit() has given.
  void fetch_part(protocol::Stamp stamp, int part, Bytes bytes);
  /// Tells the launcher that this worker is in a run, and which changes it can go through.
  void announce_run(bool can_be_kept);
  /// Waits, without a time limit, until every rank has come here and the launcher knows of it.
  void launcher_barrier(std::string_view name);
  /// Closes this one, and returns that of the next generation. Throws PeerLostError if that fails too, and Error if it
  /// has no place for this process.
  std::unique_ptr<Membership> rejoin(bool planned);

 private:
  /// With the progress writer of an earlier generation, it rejoins.
  Membership(const std::optional<StoreJob>& job, std::shared_ptr<ProgressWriter> progress_writer, bool planned);

  AgentLink* agent() const { return rendezvous_ ? rendezvous_->agent() : nullptr; }
  void join(const common::Environment& variables);
  void start_progress();
  void start_timeline();
  /// Throws UsageError if there is none.
  Recorder& timeline_recorder();
  void open_world(BackendWorld world, const common::Environment& variables);
  void watch_without_agent();
  void on_departure(int rank, bool grace_expired);
  bool has_left(int rank);
  void leave_groups();
  void agent_barrier(const std::string& name);

  GroupContext context_;
  BackendInfo backend_info_;
  protocol::Welcome welcome_;  ///< Empty without an agent.
  std::shared_ptr<ProgressWriter> progress_writer_;
  std::shared_ptr<protocol::CommitStore> commit_store_;
  Group world_{protocol::kWorldGroup};
  ProcessSets sets_{world_, context_};
  std::atomic<bool> has_left_ = false;
  bool left_with_peers_ = false;
  std::mutex closing_;  ///< abort() holds it while it uses the next two and the world's backend.
  std::optional<Rendezvous> rendezvous_;
  std::shared_ptr<BackendLibrary> library_;
  std::optional<StallWarner> stall_warner_;
  std::optional<ConnectionMonitor> connection_monitor_;
};

}  // namespace hvd::detail
