#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/supervisor/rank_states.hpp"
#include "launcher/supervisor/recovery/failures.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {

/// What the parts of a Generation share. Hosts go by their index in the placement.
struct GenerationContext : NonMovable {
  enum class Stage : std::uint8_t {
    running,
    stopping,    ///< The job is ending.
    superseded,  ///< Another generation is to follow.
  };

  GenerationContext(Placement own_placement, const Timeouts& job_limits, Seconds start)
      : placement(std::move(own_placement)), limits(job_limits), now(start) {}

  bool is_running() const { return stage == Stage::running; }
  /// Stalls and timeouts matter only then.
  bool is_healthy() const { return is_running() && !failures.any(); }

  void send(std::vector<int> hosts, wire::ToAgent message) {
    actions.emplace_back(action::Send{std::move(hosts), std::move(message)});
  }
  void log(action::Severity severity, std::string text) {
    actions.emplace_back(action::Log{severity, std::move(text)});
  }
  /// For a failure that hvdrun has found itself, if there is one.
  void add_detected_failure(std::optional<JobOutcome> outcome) {
    if (outcome) failures.add(std::move(*outcome), now, Failures::Kind::detected);
  }
  void expect_own_rank(int host, int rank) const {
    if (placement.has_rank(rank) && placement.host_of(rank) == host) return;
    throw protocol::ProtocolError("rank " + std::to_string(rank) + " is not one of this host's");
  }

  const Placement placement;
  const Timeouts& limits;
  Seconds now;
  Stage stage = Stage::running;
  RankStates ranks{placement};
  Failures failures{placement};
  Actions actions;
};

}  // namespace hvdrun
