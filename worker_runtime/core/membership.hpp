#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <set>

#include "worker_runtime/backends/mpi/mpi_backend.hpp"
#include "worker_runtime/core/agent_link.hpp"
#include "worker_runtime/core/group.hpp"
#include "worker_runtime/core/stall_warner.hpp"

namespace hvd::detail {

/// What stands behind a Session: finds the job, opens the backend, and owns the groups.
class Membership : common::Pinned {
 public:
  Membership();
  /// Without leave(), it waits for no peer, and the launcher tells them.
  ~Membership();

  Group& world() { return world_; }
  ProgressBoard& board() { return board_.value(); }
  Group& add_set(std::vector<int> ranks);
  void remove_set(Group& set);

  /// In good order: closes every group together with its peers, and waits until all ranks have done so.
  /// Where a peer is gone, it goes alone. Only the first call does anything.
  void leave() noexcept;

 private:
  void join_job(const common::Environment& variables);
  void meet_peers(const common::Environment& variables);
  std::unique_ptr<Backend> open_gloo(const common::Environment& variables);
  void on_gone(int rank, bool due);
  std::string fault_of_new_set(const std::vector<int>& ranks);
  void agree_on(Kind kind, const std::vector<int>& ranks, std::string fault, std::function<void()> action);
  void leave_groups();
  void shut_down();

  GroupContext context_;
  int rank_ = 0;
  bool has_left_ = false;
  bool left_in_good_order_ = false;
  std::shared_ptr<MpiControl> mpi_;
  std::optional<ProgressBoard> board_;
  std::optional<StallWarner> stall_warner_;
  Group world_;

  std::mutex mutex_;       ///< For the next two.
  std::list<Group> sets_;  ///< Removed ones stay, since their communicators can still be called.
  std::set<const Group*> removed_;
  std::unique_ptr<AgentLink> link_;
};

}  // namespace hvd::detail
