#include "worker_runtime/session/process_sets.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace hvd::detail {
namespace {

/// Empty if these ascending ranks can be a set.
std::string error_in(const std::vector<int>& ranks, int world_size) {
  if (ranks.empty()) return "a process set needs at least one rank";
  if (ranks.front() < 0 || ranks.back() >= world_size)
    return fmt::format("the job's ranks are 0 to {}", world_size - 1);
  return std::adjacent_find(ranks.begin(), ranks.end()) != ranks.end() ? "a rank is listed twice" : "";
}

}  // namespace

Group& ProcessSets::add(std::vector<int> ranks) {
  world_.engine().errors().throw_if_kept();
  std::sort(ranks.begin(), ranks.end());
  const Topology& world = world_.topology();
  Group* added = nullptr;
  run_on_world({.kind = Kind::add_set, .ranks = ranks}, error_in(ranks, world.size), [&] {
    const bool is_member = std::binary_search(ranks.begin(), ranks.end(), world.rank);
    {
      const std::lock_guard lock(mutex_);
      added = &sets_.emplace_back(static_cast<int>(sets_.size()) + 1);
      added->set_members(ranks);
      if (world_.interruption().raised()) added->interruption().raise("a rank of the job has gone");
      if (is_member) added->publish_progress(world_.progress_writer().rank_writer());
    }
    auto backend = world_.backend().subgroup(is_member ? ranks : std::vector<int>{}, added->interruption());
    if (is_member) added->open(std::move(backend), context_);
  });
  return *added;
}

void ProcessSets::remove(Group& set) {
  world_.engine().errors().throw_if_kept();
  std::string call_error = &set == &world_ ? "the world cannot be removed" : "";
  {
    const std::lock_guard lock(mutex_);
    if (removed_.contains(&set)) call_error = "this process set has been removed already";
  }
  const Signature signature{.kind = Kind::remove_set, .tag = set.id(), .ranks = set.members()};
  run_on_world(signature, call_error, {});
  {
    const std::lock_guard lock(mutex_);
    removed_.insert(&set);
  }
  if (set.included()) {
    set.engine().stop_point_to_point();
    set.engine().wait(*set.engine().leave());
  }
  // Closing a connection discards what is still on its way, so every member must be through first.
  run_on_world(signature, "", {});
  set.close();
  {
    const std::lock_guard lock(mutex_);
    set.withdraw_progress();
  }
  if (set.included()) set.engine().errors().throw_if_kept();
}

void ProcessSets::run_on_world(Signature signature, std::string call_error, std::function<void()> action) {
  const auto operation = std::make_shared<Operation>();
  operation->signature = std::move(signature);
  operation->call_error = std::move(call_error);
  operation->action = std::move(action);
  world_.engine().submit(operation, true);
  world_.engine().errors().throw_error_of(*operation);
}

bool ProcessSets::has_had_any() {
  const std::lock_guard lock(mutex_);
  return !sets_.empty();
}

void ProcessSets::for_each_group(const std::function<void(Group&)>& visit) {
  const std::lock_guard lock(mutex_);
  visit(world_);
  for (Group& set : sets_) visit(set);
}

std::vector<Engine*> ProcessSets::engines() {
  std::vector<Engine*> all;
  for_each_group([&](Group& group) {
    if (group.included()) all.push_back(&group.engine());
  });
  return all;
}

void ProcessSets::close_all() {
  // The world's engine first, since it may be opening a set.
  if (world_.included()) world_.engine().stop();
  for (Engine* engine : engines()) engine->stop();
  for_each_group([](Group& group) {
    if (group.id() == protocol::kWorldGroup) return;
    group.close();
    group.withdraw_progress();
  });
}

}  // namespace hvd::detail
