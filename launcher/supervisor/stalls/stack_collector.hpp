#pragma once

#include <vector>

#include "launcher/supervisor/actions.hpp"
#include "launcher/supervisor/host_query.hpp"
#include "launcher/supervisor/rank_states.hpp"

namespace hvdrun {

/// Asks the agents for their ranks' stacks, and collects the answers.
class StackCollector {
 public:
  /// Only so many stacks are collected.
  static constexpr std::size_t kMaxStacks = 64;

  StackCollector(const Placement& placement, const RankStates& ranks) : placement_(placement), ranks_(ranks) {}

  /// `first_wanted` get up to half of the places.
  void begin(const std::vector<int>& first_wanted, bool all_native_frames, Seconds now, Seconds limit,
             Actions& actions);
  void add(int host, const wire::StackReply& reply);
  void host_lost(int host) { query_.excuse(host); }

  bool is_open() const { return query_.is_open(); }
  Seconds deadline() const { return query_.deadline(); }
  /// Once, when all have answered or the time is up.
  std::optional<std::vector<wire::RankStack>> conclude(Seconds now);

 private:
  const Placement& placement_;
  const RankStates& ranks_;
  HostQuery query_;
  std::vector<wire::RankStack> stacks_;
};

}  // namespace hvdrun
