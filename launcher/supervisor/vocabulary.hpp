// What goes into the job's state machine, and what comes out.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "launcher/hosts/host.hpp"
#include "launcher/hosts/network_choice.hpp"
#include "launcher/limits.hpp"
#include "launcher/link_failure.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// By rank; nothing where the host did not answer.
using RankViews = std::vector<std::optional<wire::RankView>>;

/// An earlier choice of addresses, which holds while the hosts' addresses have the same fingerprint.
struct KnownNetwork {
  std::string fingerprint;
  std::vector<std::string> addresses;

  bool operator==(const KnownNetwork&) const = default;
};

struct HostCheck {
  std::optional<wire::HostReport> report;
  std::string problem;
  InterfaceAddress chosen;
};

struct CheckReport {
  std::vector<HostCheck> hosts;
  std::vector<NetworkChoice::Path> broken_paths;
};

struct Verdict {
  int status = 0;
  std::string report;         ///< The last thing to print; may have several lines.
  std::vector<int> culprits;  ///< Ascending.
};

namespace event {

/// Begins the job, and tells it that a deadline has come.
struct Tick {};
/// What an attempt to reach a host waits for, as the cause to give if it never ends.
struct Awaiting {
  int host = 0;
  std::string cause;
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
struct Closed {
  int host = 0;
  LinkFailure failure;
};
/// By discovery, all that there are now.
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
/// The driver itself cannot go on, as when its output cannot be written.
struct DriverFailed {
  Verdict verdict;
};

}  // namespace event

using Event = std::variant<event::Tick, event::Awaiting, event::Greeted, event::Received, event::Heard, event::Closed,
                           event::Listed, event::StopSignal, event::UserSignal, event::Suspending, event::Resumed,
                           event::StatusAsked, event::DriverFailed>;

namespace action {

struct Connect {
  int host = 0;
};
/// No event of that link follows.
struct Disconnect {
  int host = 0;
};
struct Send {
  std::vector<int> hosts;
  wire::ToAgent message;
};
enum class Weight : std::uint8_t { detail, notice, error };
struct Say {
  Weight weight = Weight::notice;
  std::string text;
};
/// A line of the job's history, for --events.
struct Record {
  using Value = std::variant<bool, int, std::int64_t, double, std::string, std::vector<int>, std::vector<std::string>>;
  std::string event;
  std::vector<std::pair<const char*, Value>> fields;
};
struct ShowStatus {
  std::string phase;
  std::vector<Host> hosts;  ///< The ranks fill their slots in order.
  RankViews ranks;
  std::string shortage;  ///< While the job waits for slots.
};
struct RememberNetwork {
  KnownNetwork network;
};
/// A generation is being started.
struct Launched {
  int ranks = 0;
  std::optional<int> input_host;  ///< Where a new worker is to read stdin, from its start.
};
struct ShowChecks {
  CheckReport report;
};
/// The last action.
struct Finish {
  Verdict verdict;
};

}  // namespace action

using Action =
    std::variant<action::Connect, action::Disconnect, action::Send, action::Say, action::Record, action::ShowStatus,
                 action::RememberNetwork, action::Launched, action::ShowChecks, action::Finish>;
using Actions = std::vector<Action>;

}  // namespace hvdrun
