#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <set>

#include "worker_runtime/backends/mpi/mpi_backend.hpp"
#include "worker_runtime/progress/stall_warner.hpp"
#include "worker_runtime/session/agent_link.hpp"
#include "worker_runtime/session/group.hpp"

namespace hvd::detail {

/// What stands behind a Session, for one generation of the job: finds the job, opens the backend, and owns the groups.
class Membership : common::NonMovable {
 public:
  Membership() : Membership(nullptr, false) {}
  /// Without leave(), it waits for no peer, and the launcher tells them.
  ~Membership();

  Group& world() { return world_; }
  ProgressWriter& progress_writer() { return *progress_writer_; }
  RankGpu& gpu() const { return *context_.gpu; }
  const Log& log() const { return context_.log; }
  Group& add_set(std::vector<int> ranks);
  /// Afterwards, it throws the set's DroppedError.
  void remove_set(Group& set);
  /// Those of the world and of every set.
  void throw_dropped_errors();

  /// In good order: closes every group together with its peers, and waits until all ranks have done so.
  /// Where a peer is gone, it goes alone. Only the first call does anything.
  void leave() noexcept;

  // For elastic::run.
  int generation() const { return welcome_.generation; }
  bool can_recover() const { return welcome_.can_recover; }
  bool change_is_due() const { return link_ && link_->change_is_due(); }
  bool has_had_sets();
  /// The one that the agent holds, where there is an agent.
  std::shared_ptr<protocol::CommitStore> store();
  /// Tells the launcher that this worker is in run(), and which changes it can go through.
  void announce_run();
  /// Waits, without a time limit, until every rank has come here and the launcher knows of it.
  void meet(std::string_view name);
  /// Shuts this one down, and returns that of the next generation. Throws PeerLostError if that fails too, and Error if
  /// it has no place for this process.
  std::unique_ptr<Membership> rejoin(bool planned);

 private:
  Membership(std::shared_ptr<ProgressWriter> former_board, bool planned);

  void join_job(const common::Environment& variables, bool planned);
  void meet_peers(const common::Environment& variables, bool planned);
  void do_without_agent();
  void interrupt_all(const std::string& reason);
  std::unique_ptr<Backend> open_gloo(const common::Environment& variables);
  void on_gone(int rank, bool due);
  std::string fault_of_new_set(const std::vector<int>& ranks);
  void agree_on(Kind kind, const std::vector<int>& ranks, std::string fault, std::function<void()> action);
  std::function<void()> mpi_progress();
  std::vector<Engine*> engines();
  void leave_groups();
  void shut_down();

  GroupContext context_;
  int rank_ = 0;
  bool has_left_ = false;
  bool left_in_good_order_ = false;
  std::shared_ptr<MpiControl> mpi_;
  std::shared_ptr<ProgressWriter> progress_writer_;
  std::shared_ptr<protocol::CommitStore> store_;
  protocol::Welcome welcome_;
  std::optional<StallWarner> stall_warner_;
  Group world_;

  std::mutex mutex_;       ///< For the next two.
  std::list<Group> sets_;  ///< Removed ones stay, since their communicators can still be called.
  std::set<const Group*> removed_;
  std::unique_ptr<AgentLink> link_;
};

}  // namespace hvd::detail
