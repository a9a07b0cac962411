#pragma once

#include <list>
#include <map>
#include <set>

#include "worker_runtime/session/group.hpp"

namespace hvd::detail {

/// The process sets of one generation. Adding and removing one are operations of the world. Safe from any thread.
class ProcessSets : common::NonMovable {
 public:
  ProcessSets(Group& world, const GroupContext& context) : world_(world), context_(context) {}

  Group& add(std::vector<int> ranks);
  /// Afterwards, it throws the error of a dropped handle of that set.
  void remove(Group& set);

  /// Only the members call these two. The second waits for none of them.
  Group& open(std::vector<int> ranks);
  void close(Group& set);

  bool has_had_any();
  /// The world, and then every set. `visit` must not wait.
  void for_each_group(const std::function<void(Group&)>& visit);
  /// Of the groups that include this rank, the world's first.
  std::vector<Engine*> engines();
  /// Stops every engine, and closes the sets.
  void close_all();

 private:
  void run_on_world(Signature signature, std::string call_error, std::function<void()> action);

  int next_id(const std::vector<int>& ranks);
  void wait_for_members(const std::vector<int>& ranks, int id);
  void free_closed_sets();

  Group& world_;
  const GroupContext& context_;
  std::mutex mutex_;
  std::list<Group> sets_;  ///< Removed ones stay, since their communicators can still be called.
  std::set<const Group*> removed_;
  int added_ = 0;

  std::mutex opening_;  ///< For the rest.
  std::map<std::vector<int>, int> times_opened_;
  std::vector<std::pair<Group*, OperationPtr>> closing_;
};

}  // namespace hvd::detail
