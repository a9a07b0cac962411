#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/history/rank_hosts.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// The latest that a job's events and its agents' samples say about it.
class LiveFigures {
 public:
  struct Rank {
    std::optional<wire::RankSample> sample;  ///< Only its step is kept past its exit.
    wire::StepInterval recent_steps;         ///< The last that had any.
  };

  /// `time` is in Unix seconds.
  void add(const action::LogEvent& event, double time);
  /// Removes from the sample the ranks that the host does not have. Returns the host's position, if it has any ranks.
  std::optional<int> locate(const std::string& host, wire::HostSample& sample) const;
  /// Returns the events of its new Xid errors. The sample must have been through locate().
  std::vector<action::LogEvent> add(const std::string& host, const wire::HostSample& sample);

  const RankHosts& hosts() const { return hosts_; }
  int generation() const { return generation_; }
  const std::vector<Rank>& ranks() const { return ranks_; }
  /// By host name.
  const std::map<std::string, std::vector<wire::GpuStatus>>& gpus() const { return gpus_; }
  /// Every rank of some generation has been started.
  bool have_ranks_run() const { return have_ranks_run_; }
  bool is_stalled() const { return is_stalled_; }
  /// How often an event has come. The reports of one stall count once.
  int count_of(const std::string& event) const { return counts_.contains(event) ? counts_.at(event) : 0; }
  std::optional<double> last_checkpoint() const { return last_checkpoint_; }

 private:
  void note_running(int rank);

  RankHosts hosts_;
  int generation_ = 0;
  std::vector<Rank> ranks_;
  std::vector<bool> has_run_;
  int ranks_run_ = 0;
  bool have_ranks_run_ = false;
  std::map<std::string, std::vector<wire::GpuStatus>> gpus_;
  std::map<std::string, int> counts_;
  bool is_stalled_ = false;
  std::optional<double> last_checkpoint_;
};

}  // namespace hvdrun
