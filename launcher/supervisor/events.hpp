// What goes into the job's state machine.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "launcher/base/link_failure.hpp"
#include "launcher/base/timeouts.hpp"
#include "launcher/hosts/host.hpp"
#include "launcher/supervisor/job_outcome.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {
namespace event {

/// Begins the job, and tells it that a deadline has come.
struct Tick {};
/// What a login is waiting for. It is reported as the cause if the login times out.
struct Awaiting {
  int host = 0;
  std::string cause;
};
/// A host has made progress with its copy of the agent.
struct Installing {
  int host = 0;
};
struct Greeted {
  int host = 0;
  bool local = false;  ///< The agent is the driver's own child.
};
struct Received {
  int host = 0;
  wire::ToDriver message;
};
/// Output or input passed between the driver and a host; the bytes themselves bypass the machine.
struct Heard {
  int host = 0;
};
/// A host has made progress with its copy of the job's files.
struct Copying {
  int host = 0;
};

struct Closed {
  int host = 0;
  LinkFailure failure;
};
/// The discovery script's whole list of hosts.
struct Listed {
  std::vector<Host> hosts;
};
struct StopSignal {
  int number = 0;
};
/// A signal that is meant for the ranks.
struct UserSignal {
  int number = 0;
};
/// Ctrl-Z. The job's clock stands still until Resumed.
struct Suspending {};
struct Resumed {
  Seconds absence{};
};
struct StatusAsked {};
struct StacksAsked {};
/// --checkpoint-dir has a checkpoint now.
struct Checkpointed {};
/// The ending job is still writing its last one, and the agents wait for that.
struct Checkpointing {};
/// The driver itself cannot go on, as when its output cannot be written.
struct DriverFailed {
  JobOutcome outcome;
};

}  // namespace event

using Event = std::variant<event::Tick, event::Awaiting, event::Installing, event::Greeted, event::Received,
                           event::Heard, event::Copying, event::Closed, event::Listed, event::StopSignal,
                           event::UserSignal, event::Suspending, event::Resumed, event::StatusAsked, event::StacksAsked,
                           event::Checkpointed, event::Checkpointing, event::DriverFailed>;

}  // namespace hvdrun
