#pragma once

#include <memory>
#include <optional>

#include "common/memory_file.hpp"
#include "launcher/agent/heartbeat.hpp"
#include "launcher/agent/process_table.hpp"
#include "launcher/wire/supervision.hpp"

namespace hvdrun {

/// Seconds on the clock that progress pages use.
double monotonic_seconds();

/// What the agent can see of one rank from outside: its progress page, its heartbeat, and its processes.
class RankMonitor : Pinned {
 public:
  /// `on_unknown_word` hears of the first heartbeat line that means nothing. Throws std::system_error.
  RankMonitor(EventLoop& loop, std::string heartbeat_path, bool limits_cover_heartbeats,
              std::function<void(const std::string&)> on_unknown_word);

  const std::string& heartbeat_path() const { return pipe_.path(); }
  void started(pid_t pid) { pid_ = pid; }
  /// An empty page, for a session of the process `owner`.
  UniqueFd open_page(pid_t owner);
  bool has_had_session() const { return page_.has_value(); }
  std::optional<protocol::PeerLoss> peer_loss() const;

  /// Without the rank and the figures that add_usage() fills in. `output_is_blocked` holds the limits.
  wire::RankView look(bool output_is_blocked);
  /// After its exit, only a hold that it has ended still matters.
  wire::RankView look_back() const;

  /// From two readings of the agent's descendants, `seconds` apart.
  void add_usage(const std::vector<Process>& before, const std::vector<Process>& after, double seconds,
                 wire::RankView& view) const;
  /// The one that does the work: a rank may be a script that starts the trainer.
  pid_t main_process(const std::vector<Process>& descendants) const;

 private:
  bool is_stopped() const;
  void choose_steps(double now, wire::RankView& view);

  bool limits_cover_heartbeats_;
  HeartbeatLog heartbeats_{monotonic_seconds()};
  HeartbeatPipe pipe_;
  std::optional<Mapping> page_;
  pid_t pid_ = 0;
  pid_t session_owner_ = 0;
  std::optional<double> stopped_since_;
  double last_hold_ = -protocol::kLongAgo;
};

}  // namespace hvdrun
