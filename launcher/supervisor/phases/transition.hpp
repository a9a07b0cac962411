#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "launcher/supervisor/actions.hpp"
#include "launcher/supervisor/recovery/recovery_policy.hpp"
#include "launcher/supervisor/recovery/worker_table.hpp"

namespace hvdrun {

// What a phase returns to have the job enter another, with all that the next one needs to know.

struct ToProbing {
  JobOutcome login_outcome;           ///< A failure only where the hosts are just checked.
  std::vector<std::string> problems;  ///< By host; empty where its agent has answered.
};

struct ToRunning {
  HostShares shares;
};

struct ToReconfiguring {
  enum class Reason : std::uint8_t { first_launch, planned_resize, resize_after_failure, restart };

  Reason reason = Reason::first_launch;
  std::string failure;  ///< One line.
  std::vector<int> culprits;
  Seconds restart_at{};
  bool has_stopped_at_commit = false;

  bool follows_failure() const { return reason == Reason::resize_after_failure || reason == Reason::restart; }
};

struct ToEnding {
  wire::Ending how = wire::Ending::stop;
  JobOutcome outcome;                 ///< Stands unless a rank has failed before.
  RecoveryPolicy::Decision decision;  ///< Why a job that can recover does not.
};

/// Nothing to stay in the phase.
using Transition = std::optional<std::variant<ToProbing, ToRunning, ToReconfiguring, ToEnding>>;

}  // namespace hvdrun
