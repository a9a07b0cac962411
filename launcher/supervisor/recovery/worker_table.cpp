#include "launcher/supervisor/recovery/worker_table.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace hvdrun {
namespace {

std::map<int, int> counts_by_host(const HostShares& shares) {
  std::map<int, int> counts;
  for (const HostSlots& share : shares) counts[share.host] = share.count;
  return counts;
}

}  // namespace

int total_of(const HostShares& shares) {
  const auto add = [](int sum, const HostSlots& share) { return std::min(sum + share.count, kMaxRanks); };
  return std::accumulate(shares.begin(), shares.end(), 0, add);
}

std::vector<int> gains_between(const HostShares& before, const HostShares& after, int hosts) {
  std::vector<int> gains(hosts);
  for (const HostSlots& share : after) gains[share.host] += share.count;
  for (const HostSlots& share : before) gains[share.host] -= share.count;
  return gains;
}

std::optional<int> WorkerTable::position_of(int host) const {
  const auto found = positions_.find(host);
  return found != positions_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<int> WorkerTable::rank_of(int worker) const { return workers_.at(worker).rank; }

bool WorkerTable::has(int worker, int host) const {
  return workers_.contains(worker) && workers_.at(worker).host == host;
}

void WorkerTable::synced() {
  is_synced_ = true;
  has_state_ = true;
  state_hosts_.clear();
  for (auto& [number, worker] : workers_) {
    worker.has_state = worker.rank.has_value();
    if (worker.has_state) state_hosts_.insert(worker.host);
    is_state_in_workers_ |= worker.in_run && worker.in_run->holds_state_itself;
  }
  update_state_hosts();
}

void WorkerTable::ended(int worker) {
  workers_.at(worker).in_run.reset();
  update_state_hosts();
}

void WorkerTable::update_state_hosts() {
  if (!is_state_in_workers_) return;
  state_hosts_.clear();
  for (const auto& [number, worker] : workers_) {
    if (worker.has_state && worker.can_be_kept()) state_hosts_.insert(worker.host);
  }
}

void WorkerTable::run_finished() {
  is_synced_ = false;
  for (auto& [number, worker] : workers_) worker.in_run.reset();
}

void WorkerTable::failed(int worker) {
  const auto found = workers_.find(worker);
  if (found != workers_.end()) last_failure_[{found->second.host, found->second.slot}] = next_worker_;
}

void WorkerTable::retired(int host, const std::vector<int>& workers) {
  for (const int worker : workers) {
    if (has(worker, host) && is_retiring(worker)) workers_.erase(worker);
  }
}

void WorkerTable::host_lost(int host) {
  std::erase_if(workers_, [host](const auto& entry) { return entry.second.host == host; });
  state_hosts_.erase(host);
  positions_.erase(host);
}

bool WorkerTable::is_any_in_run() const {
  return std::ranges::any_of(workers_,
                             [](const auto& entry) { return entry.second.in_run && !entry.second.is_retiring; });
}

std::set<int> WorkerTable::needed_hosts() const {
  std::set<int> hosts = state_hosts_;
  for (const auto& [number, worker] : workers_) hosts.insert(hosts.end(), worker.host);
  return hosts;
}

std::map<int, std::vector<int>> WorkerTable::survivors() const {
  std::map<int, std::vector<int>> kept;
  for (const int number : by_rank_) {
    const auto worker = workers_.find(number);
    if (worker != workers_.end() && worker->second.can_be_kept()) kept[worker->second.host].push_back(number);
  }
  return kept;
}

HostShares WorkerTable::plan(const HostShares& usable_slots, int max_ranks) const {
  std::map<int, int> offered = counts_by_host(usable_slots);
  const auto kept = survivors();
  HostShares shares = shares_;
  std::stable_partition(shares.begin(), shares.end(),
                        [&](const HostSlots& share) { return kept.contains(share.host); });
  const std::map<int, int> before = counts_by_host(shares_);
  for (const HostSlots& offer : usable_slots) {
    if (!before.contains(offer.host)) shares.push_back({offer.host, 0});
  }
  int room = max_ranks;
  for (HostSlots& share : shares) {
    share.count = std::min({share.count, offered[share.host], room});
    room -= share.count;
  }
  for (HostSlots& share : shares) {
    const int more = std::min(offered[share.host] - share.count, room);
    share.count += more;
    room -= more;
  }
  const auto is_empty = [](const HostSlots& share) { return share.count == 0; };
  std::erase_if(shares, is_empty);

  const auto holds_state = [this](const HostSlots& share) { return state_hosts_.contains(share.host); };
  if (state_hosts_.empty() || shares.empty() || std::ranges::any_of(shares, holds_state)) return shares;
  const auto running = std::ranges::find_if(state_hosts_, [&](int host) { return kept.contains(host); });
  if (room == 0) --shares.back().count;
  std::erase_if(shares, is_empty);
  shares.insert(shares.begin(), {running != state_hosts_.end() ? *running : *state_hosts_.begin(), 1});
  return shares;
}

void WorkerTable::retire_ranks(const std::vector<int>& ranks) {
  std::vector<int> workers;
  workers.reserve(ranks.size());
  for (const int rank : ranks) workers.push_back(by_rank_.at(rank));
  for (const int worker : workers) failed(worker);
  retire(workers);
}

void WorkerTable::retire_all() {
  retire(by_rank_);
  // The user has asked for restarts, so such a program has checkpoints of its own.
  if (is_state_in_workers_) {
    is_state_in_workers_ = false;
    has_state_ = false;
  }
}

void WorkerTable::retire_surplus(const HostShares& shares, bool will_fill) {
  std::map<int, int> room = counts_by_host(shares);
  std::vector<int> surplus;
  int kept = 0;
  bool can_grow = true;
  for (const int number : by_rank_) {
    const auto worker = workers_.find(number);
    if (worker == workers_.end()) continue;
    if (worker->second.can_be_kept() && room[worker->second.host] > 0) {
      --room[worker->second.host];
      ++kept;
      can_grow &= worker->second.in_run.value().can_grow;
    } else {
      surplus.push_back(number);
    }
  }
  // Until the ranks have agreed on the state, only rank 0 has it, perhaps from a checkpoint.
  const bool lacks_first = !has_state_ && !by_rank_.empty() &&
                           (!workers_.contains(by_rank_.front()) || std::ranges::count(surplus, by_rank_.front()) > 0);
  retire(lacks_first || (will_fill && !can_grow && kept < total_of(shares)) ? by_rank_ : surplus);
}

void WorkerTable::retire(const std::vector<int>& workers) {
  std::map<int, wire::Retire> by_host;
  for (const int number : workers) {
    const auto worker = workers_.find(number);
    if (worker != workers_.end() && !worker->second.is_retiring) {
      worker->second.is_retiring = true;
      by_host[worker->second.host].workers.push_back(number);
    }
  }
  update_state_hosts();
  for (auto& [host, message] : by_host) job_.send({host}, std::move(message));
}

bool WorkerTable::has_survivors() const {
  return std::ranges::any_of(workers_, [](const auto& entry) { return entry.second.can_be_kept(); });
}

bool WorkerTable::can_assign_ranks(const HostShares& shares, bool lost_may_run) const {
  int kept = 0;
  bool keeps_state = false;
  for (const auto& [number, worker] : workers_) {
    kept += worker.is_retiring ? 0 : 1;
    keeps_state |= !worker.is_retiring && worker.has_state;
  }
  return (kept == std::ssize(workers_) && !lost_may_run) || (kept == total_of(shares) && keeps_state);
}

std::vector<int> WorkerTable::free_slots(const HostSlots& share, int slots, const std::vector<int>& kept) const {
  std::vector<int> free(std::max(slots, share.count));
  std::iota(free.begin(), free.end(), 0);
  for (const int worker : kept) std::erase(free, slot_of(worker));
  const auto failure_of = [&](int slot) {
    const auto found = last_failure_.find({share.host, slot});
    return found != last_failure_.end() ? found->second : -1;
  };
  std::ranges::stable_sort(free, [&](int a, int b) { return failure_of(a) < failure_of(b); });
  free.resize(share.count - kept.size());
  std::ranges::sort(free);
  return free;
}

std::optional<int> WorkerTable::assign_stdin(int rank) {
  const bool is_taken = stdin_worker_ && std::ranges::count(by_rank_, *stdin_worker_) > 0;
  if (is_taken || rank >= std::ssize(by_rank_) || by_rank_[rank] < first_new_worker_) return std::nullopt;
  stdin_worker_ = by_rank_[rank];
  return stdin_worker_;
}

std::vector<std::vector<int>> WorkerTable::assign_ranks(const HostShares& shares) {
  auto kept = survivors();
  for (auto& [number, worker] : workers_) worker.rank.reset();
  shares_ = shares;
  positions_.clear();
  by_rank_.clear();
  first_new_worker_ = next_worker_;
  is_synced_ = false;
  std::vector<std::vector<int>> workers_by_host;
  for (const HostSlots& share : shares) {
    positions_[share.host] = static_cast<int>(workers_by_host.size());
    std::vector<int>& host_workers = workers_by_host.emplace_back(std::move(kept[share.host]));
    for (const int slot : free_slots(share, job_.hosts.entries[share.host].slots, host_workers)) {
      workers_[next_worker_] = {share.host, slot};
      host_workers.push_back(next_worker_);
      ++next_worker_;
    }
    for (const int number : host_workers) {
      workers_.at(number).rank = static_cast<int>(by_rank_.size());
      by_rank_.push_back(number);
    }
  }
  return workers_by_host;
}

}  // namespace hvdrun
