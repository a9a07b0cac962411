#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "launcher/supervisor/job_context.hpp"

namespace hvdrun {

/// A number of slots or ranks on a host.
struct HostSlots {
  int host = 0;
  int count = 0;

  auto operator<=>(const HostSlots&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 errs.
};
using HostShares = std::vector<HostSlots>;

int total_of(const HostShares& shares);
/// For each of the job's `hosts`, the ranks that it gains; negative for a loss.
std::vector<int> gains_between(const HostShares& before, const HostShares& after, int hosts);

/// The job's processes, which outlast generations: which has which rank, which can go on in the next generation, and
/// which hosts hold the committed state.
///
/// A worker is kept if it is in elastic::run and able to go through the change. Every other is retired, and its slot is
/// filled anew. State is held by the hosts of the last generation that agreed on it, for as long as their agents live;
/// Horovod's, for as long as one of those workers is kept.
class WorkerTable {
 public:
  explicit WorkerTable(JobContext& job) : job_(job) {}

  /// The hosts of the current generation, in the order of their ranks.
  const HostShares& shares() const { return shares_; }
  /// Nothing for one that is not in the current generation.
  std::optional<int> position_of(int host) const;
  std::optional<int> rank_of(int worker) const;
  /// The worker is on that host, and the host has not been lost.
  bool has(int worker, int host) const;
  int slot_of(int worker) const { return workers_.at(worker).slot; }
  bool is_retiring(int worker) const { return workers_.at(worker).is_retiring; }

  void entered_run(int worker, protocol::EnteredElasticRun abilities) { workers_.at(worker).in_run = abilities; }
  void synced();
  void run_finished();
  void ended(int worker);
  void failed(int worker);
  void retired(int host, const std::vector<int>& workers);
  void host_lost(int host);
  /// The next ranks go back to a checkpoint.
  void forget_state() { has_state_ = false; }

  bool is_any_in_run() const;
  bool is_synced() const { return is_synced_; }
  bool has_state() const { return has_state_; }
  bool is_state_in_workers() const { return is_state_in_workers_; }
  bool are_commits_seen() const { return has_state_ && !is_state_in_workers_; }
  bool is_state_lost() const { return has_state_ && state_hosts_.empty(); }
  /// Hosts with a worker, or with the state.
  std::set<int> needed_hosts() const;

  /// The placement that these usable slots allow. Ranks stay where they are as far as they can, and kept workers come
  /// first. If no host in it has the state, one that has lends a slot, until it has handed the state over.
  HostShares plan(const HostShares& usable_slots, int max_ranks) const;

  /// These three send the Retire messages.
  void retire_ranks(const std::vector<int>& ranks);
  void retire_all();
  /// Retires all workers but those that can go on within these shares. With `will_fill`, new workers will join those.
  void retire_surplus(const HostShares& shares, bool will_fill);

  bool has_survivors() const;
  /// A new worker must not start while an old one may still write a checkpoint or hold a GPU, or hold the only state.
  /// `lost_may_run` says that a lost host is known to be still ending its workers.
  bool can_assign_ranks(const HostShares& shares, bool lost_may_run) const;
  /// Makes the shares the placement. Returns each one's workers.
  std::vector<std::vector<int>> assign_ranks(const HostShares& shares);
  /// The worker with this rank, if it is new and the one that has had stdin so far is gone.
  std::optional<int> assign_stdin(int rank);

 private:
  struct Worker {
    int host = 0;
    int slot = 0;
    std::optional<int> rank;
    std::optional<protocol::EnteredElasticRun> in_run;
    bool has_state = false;
    bool is_retiring = false;

    bool can_be_kept() const { return !is_retiring && in_run && in_run->can_shrink; }
  };

  /// The workers that can be kept, by host, in the order of their ranks.
  std::map<int, std::vector<int>> survivors() const;
  /// For new workers, ascending. Those whose workers have failed are taken last, since the GPU may be to blame.
  std::vector<int> free_slots(const HostSlots& share, int slots, const std::vector<int>& kept) const;
  void update_state_hosts();
  void retire(const std::vector<int>& workers);

  JobContext& job_;
  std::map<int, Worker> workers_;
  int next_worker_ = 0;
  int first_new_worker_ = 0;
  std::optional<int> stdin_worker_;
  HostShares shares_;
  std::map<int, int> positions_;
  std::vector<int> by_rank_;
  bool is_synced_ = false;
  bool has_state_ = false;
  bool is_state_in_workers_ = false;
  std::set<int> state_hosts_;
  std::map<std::pair<int, int>, int> last_failure_;  ///< By host and slot; later ones are greater.
};

}  // namespace hvdrun
