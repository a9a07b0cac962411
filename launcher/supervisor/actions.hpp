// What comes out of the job's state machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "launcher/base/link_failure.hpp"
#include "launcher/base/timeouts.hpp"
#include "launcher/hosts/host.hpp"
#include "launcher/hosts/network_choice.hpp"
#include "launcher/supervisor/job_outcome.hpp"
#include "launcher/supervisor/startup/measurements.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// By rank; nothing where the host did not answer.
using RankStatuses = std::vector<std::optional<wire::RankStatus>>;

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
  std::optional<Measurements> measurements;  ///< Under --measure.
  std::vector<Finding> findings;
};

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
enum class Severity : std::uint8_t { detail, notice, error };
struct Log {
  Severity severity = Severity::notice;
  std::string text;
};
/// A line of the job's history, for --events.
struct LogEvent {
  using Value = std::variant<bool, int, std::int64_t, double, std::string, std::vector<int>, std::vector<std::string>>;
  std::string event;
  std::vector<std::pair<const char*, Value>> fields;

  /// An empty value if the event has no such field.
  template <class T>
  T field(std::string_view name) const {
    for (const auto& [own_name, value] : fields) {
      if (const T* found = std::get_if<T>(&value); found != nullptr && name == own_name) return *found;
    }
    return T{};
  }
};
struct ShowStatus {
  std::string phase;
  std::vector<Host> hosts;  ///< The ranks fill their slots in order.
  RankStatuses ranks;
  std::string shortage;  ///< Why the job waits for slots, if it does.
};
struct ShowStacks {
  std::string text;
  bool has_stacks = false;  ///< If not, the text says why.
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
  JobOutcome outcome;
};

}  // namespace action

using Action =
    std::variant<action::Connect, action::Disconnect, action::Send, action::Log, action::LogEvent, action::ShowStatus,
                 action::ShowStacks, action::RememberNetwork, action::Launched, action::ShowChecks, action::Finish>;
using Actions = std::vector<Action>;

}  // namespace hvdrun
