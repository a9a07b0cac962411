#include "worker_runtime/session/process_sets.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <hvd/error.hpp>

#include "common/fingerprint.hpp"
#include "common/text.hpp"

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
      added = &sets_.emplace_back(++added_);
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

Group& ProcessSets::open(std::vector<int> ranks) {
  std::sort(ranks.begin(), ranks.end());
  const Topology& world = world_.topology();
  std::string error = error_in(ranks, world.size);
  if (error.empty() && !std::ranges::binary_search(ranks, world.rank)) error = "this rank is not in it";
  if (!error.empty()) throw UsageError(fmt::format("the process set {{{}}}: {}", common::number_ranges(ranks), error));
  const std::lock_guard one_at_a_time(opening_);
  world_.interruption().check();
  free_closed_sets();
  const int id = next_id(ranks);
  wait_for_members(ranks, id);
  Group* opened = nullptr;
  {
    const std::lock_guard lock(mutex_);
    opened = &sets_.emplace_back(id);
    opened->set_members(ranks);
    if (world_.interruption().raised()) opened->interruption().raise("a rank of the job has gone");
    opened->publish_progress(world_.progress_writer().rank_writer());
  }
  opened->open(world_.backend().subgroup_of_callers(ranks, id, opened->interruption()), context_);
  return *opened;
}

/// The same on all members, whichever other sets they are in, and above those of add().
int ProcessSets::next_id(const std::vector<int>& ranks) {
  constexpr std::uint64_t kFirstId = 1 << 30;
  common::Fingerprint fingerprint;
  fingerprint.add(fmt::format("{} {}", ++times_opened_[ranks], common::number_ranges(ranks)));
  return static_cast<int>(kFirstId + fingerprint.value() % kFirstId);
}

/// Unlike connecting, this has no time limit, and can be interrupted.
void ProcessSets::wait_for_members(const std::vector<int>& ranks, int id) {
  Backend& backend = world_.backend();
  std::vector<int> peers = {ranks.front()};
  if (backend.rank() == ranks.front()) peers.assign(ranks.begin() + 1, ranks.end());
  const auto send_to_peers = [&] {
    std::vector words = {static_cast<std::uint64_t>(id)};
    for (const int peer : peers) backend.exchange(words, peer, Backend::kNoRank, Backend::kMembersChannel, nullptr);
  };
  if (backend.rank() != ranks.front()) send_to_peers();
  for (const int peer : peers) {
    std::vector<std::uint64_t> words(1);
    backend.exchange(words, Backend::kNoRank, peer, Backend::kMembersChannel, nullptr);
    if (words[0] == static_cast<std::uint64_t>(id)) continue;
    throw Error(fmt::format("the process set {{{}}}: rank {} opens another; open them in one order on all ranks",
                            common::number_ranges(ranks), peer));
  }
  if (backend.rank() == ranks.front()) send_to_peers();
}

void ProcessSets::close(Group& set) {
  const std::lock_guard one_at_a_time(opening_);
  {
    const std::lock_guard lock(mutex_);
    const bool is_new = &set != &world_ && removed_.insert(&set).second;
    if (!is_new) throw UsageError("only an open process set can be closed");
  }
  set.engine().stop_point_to_point();
  closing_.emplace_back(&set, set.engine().leave());
  set.engine().errors().throw_if_kept();
}

void ProcessSets::free_closed_sets() {
  std::erase_if(closing_, [this](const auto& entry) {
    if (!entry.second->done) return false;
    entry.first->close();
    const std::lock_guard lock(mutex_);
    entry.first->withdraw_progress();
    return true;
  });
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
  const std::lock_guard not_opening(opening_);
  for (Engine* engine : engines()) engine->stop();
  for_each_group([](Group& group) {
    if (group.id() == protocol::kWorldGroup) return;
    group.close();
    group.withdraw_progress();
  });
}

}  // namespace hvd::detail
