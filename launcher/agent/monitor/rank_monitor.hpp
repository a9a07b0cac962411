#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "common/memory_file.hpp"
#include "launcher/agent/monitor/heartbeat.hpp"
#include "launcher/agent/python/python_worker.hpp"
#include "launcher/agent/workers/process_table.hpp"
#include "launcher/wire/supervision.hpp"

namespace hvdrun {

/// Seconds on the clock that progress pages use.
double monotonic_seconds();

/// What the agent can see of one rank from outside: its progress pages, its heartbeat, and its processes.
class RankMonitor : NonMovable {
 public:
  /// `on_unknown_word` is called for the first invalid heartbeat line. Throws std::system_error.
  RankMonitor(std::string heartbeat_path, wire::StepTimeoutScope step_timeouts,
              std::function<void(const std::string&)> on_unknown_word);

  const std::string& heartbeat_path() const { return pipe_.path(); }
  void started(pid_t pid) { pid_ = pid; }
  /// An empty page, for a session of the process `owner`.
  void open_page(pid_t owner);
  const UniqueFd& page_file() const { return page_file_; }
  /// A rank can run several Pythons. The one that is watched is the first that still runs, unless another has joined a
  /// process group.
  void offer(std::shared_ptr<PythonWorker> python);
  /// Null if there has been none.
  const PythonWorker* python() const { return python_.get(); }
  /// Null unless its hook still runs.
  const PythonWorker* running_python() const { return python_ && python_->is_connected() ? python_.get() : nullptr; }
  /// The next heartbeat step counts as a first step again.
  void begin_generation() { heartbeats_ = HeartbeatLog(monotonic_seconds()); }
  bool has_had_session() const { return page_.has_value(); }
  std::optional<protocol::PeerLoss> peer_loss() const;

  /// Without the rank and the figures that add_usage() fills in. `pauses_timeouts` pauses the timeouts.
  wire::RankStatus sample(bool pauses_timeouts);
  /// After the rank's exit, only its process groups and the end of its last hold on the timeouts still matter.
  wire::RankStatus sample_exited() const;

  /// From two readings of the agent's descendants, `seconds` apart.
  void add_usage(const std::vector<Process>& before, const std::vector<Process>& after, double seconds,
                 wire::RankStatus& view) const;
  /// The process that does the work: a rank may be a script that starts the trainer.
  pid_t main_process(const std::vector<Process>& descendants) const;

 private:
  void read_heartbeats(double now);
  bool is_stopped(double now);
  void choose_steps(double now, const protocol::StepProgress& python_steps, wire::RankStatus& view);

  wire::StepTimeoutScope step_timeouts_;
  HeartbeatLog heartbeats_{monotonic_seconds()};
  HeartbeatPipe pipe_;
  std::function<void(const std::string&)> on_unknown_word_;
  double last_sample_ = monotonic_seconds();
  UniqueFd page_file_;
  std::optional<Mapping> page_;
  std::shared_ptr<PythonWorker> python_;
  pid_t pid_ = 0;
  pid_t session_owner_ = 0;
  pid_t main_ = 0;
  double main_found_at_ = -protocol::kLongAgo;
  std::optional<double> stopped_since_;
  double last_hold_ = -protocol::kLongAgo;
};

}  // namespace hvdrun
