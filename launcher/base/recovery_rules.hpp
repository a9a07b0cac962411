#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "launcher/base/timeouts.hpp"

namespace hvdrun {

/// What may follow a failure, or a change of the hosts. A job that is not elastic has one size, and no cooldowns.
struct RecoveryRules {
  bool is_elastic = false;
  bool has_discovery = false;
  int initial_ranks = 0;  ///< The first launch waits for this many slots.
  int min_ranks = 0;
  int max_ranks = 0;
  Seconds slot_wait_timeout{};
  std::optional<int> reset_limit;
  Seconds min_cooldown{};
  Seconds max_cooldown{};

  int max_restarts = 0;
  std::optional<Seconds> restart_delay;
  std::vector<int> no_restart_statuses;

  /// Fills in the sizes that the flags have left at 0, for hosts with this many slots in all.
  void size_for(int slots) {
    if (initial_ranks == 0) initial_ranks = is_elastic ? std::max({std::min(slots, max_ranks), min_ranks, 1}) : slots;
    if (min_ranks == 0) min_ranks = initial_ranks;
    if (!is_elastic) max_ranks = initial_ranks;
  }

  bool can_recover() const { return is_elastic || max_restarts > 0; }
};

}  // namespace hvdrun
