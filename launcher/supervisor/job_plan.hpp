#pragma once

#include <fmt/core.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/actions.hpp"
#include "launcher/supervisor/recovery/recovery_policy.hpp"

namespace hvdrun {

struct JobPlan {
  static constexpr std::size_t kMaxLogins = 64;

  Placement placement;       ///< Of an elastic job, only what it would be if all listed hosts answered.
  std::vector<Host> listed;  ///< An elastic job's hosts at first, or those for mpirun, with all their slots.
  wire::JobSetup setup;
  std::string directory;  ///< This and the next two are for hosts that set none.
  std::vector<int> gpus;
  std::optional<int> ssh_port;
  std::optional<int> stdin_rank;
  Seconds start_timeout{30};
  Timeouts limits;
  RecoveryRules recovery;
  /// If hosts count their slots: `recovery` before size_for(). The placement then has one slot for each such host.
  std::optional<RecoveryRules> unsized_recovery;
  std::vector<std::pair<std::string, int>> named_ranks;  ///< Flags, and ranks that they name.
  std::optional<std::uint64_t> checkpointed_commits;     ///< If the job has a checkpoint to go on from.
  bool check_only = false;
  std::vector<std::string> interfaces;
  std::optional<KnownNetwork> known_network;
  /// A shell command with which the user can reproduce a host's failure; empty if there is none.
  std::function<std::string(const Host& host, const std::string& remote_command)> trial_command;
  std::size_t max_logins = kMaxLogins;  ///< Concurrent ones.
  unsigned seed = 1;                    ///< Of the jitter between retries.

  /// Empty if every rank that a flag names is among this many.
  std::string missing_rank(int ranks) const {
    for (const auto& [flag, rank] : named_ranks) {
      if (rank >= ranks) return fmt::format("{} names rank {}, but the job's ranks are 0 to {}", flag, rank, ranks - 1);
    }
    return "";
  }
  bool chooses_gpus(const Host& host) const { return !gpus.empty() || !host.gpus.empty(); }
  int gpu_of(const Host& host, int slot) const {
    const std::vector<int>& list = host.gpus.empty() ? gpus : host.gpus;
    return list.empty() ? slot : list[slot % list.size()];
  }
};

}  // namespace hvdrun
