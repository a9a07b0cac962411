#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/agent/monitor/rank_monitor.hpp"
#include "launcher/agent/monitor/step_meter.hpp"
#include "launcher/agent/workers/tree_stopper.hpp"
#include "launcher/agent/workers/worker.hpp"

namespace hvdrun {

/// A worker of this host. It can outlive a generation, and change its rank.
struct LocalWorker {
  enum class State : std::uint8_t {
    active,
    retiring,  ///< It is being stopped, and another worker may take its rank.
    ending,    ///< It is being stopped with the whole job.
  };

  /// Of a running worker; also the id of its session.
  pid_t pid() const { return process.value().pid().value(); }
  bool is_active() const { return state == State::active; }

  int rank = 0;
  std::string first_interface;         ///< The network interface of its first generation.
  std::optional<RankMonitor> monitor;  ///< From its start.
  std::optional<Worker> process;       ///< Likewise.
  StepMeter step_meter;
  State state = State::active;
  bool is_running = false;
  bool was_stopped = false;  ///< It was still running when it was told to stop.
  bool is_inside_mpi = false;
};

/// This host's worker processes, by worker number, from their first rank until they are retired: starts, signals and
/// stops them.
class LocalWorkers : NonMovable {
 public:
  /// `on_exit` gets the message for the driver, without what only the monitors know.
  LocalWorkers(const AgentContext& agent, std::function<void(wire::RankEnded)> on_exit)
      : agent_(agent), on_exit_(std::move(on_exit)) {}

  /// Adds a worker, or changes its rank.
  void assign_rank(int worker, int rank, const std::string& interface);
  /// Adds the environment variables that name the worker's files. A failure to start is reported as its exit.
  void start(int worker, SpawnRequest request, bool reads_stdin);

  std::map<int, LocalWorker>& all() { return workers_; }
  bool has(int worker) const { return workers_.contains(worker); }
  bool is_active(int worker) const { return has(worker) && workers_.at(worker).is_active(); }
  /// These throw ProtocolError for a worker that is not on this host.
  LocalWorker& at(int worker);
  int rank_of(int worker) { return at(worker).rank; }
  /// Also throws for one that has not been started.
  RankMonitor& monitor(int worker);
  /// Null if no running worker has this rank.
  LocalWorker* running_rank(int rank);

  Standby& standby() { return standby_; }
  OutputWindows& output_windows() { return windows_; }
  /// Signals the outermost processes of each rank that handle the signal, which passes wrapper scripts and spares data
  /// loaders. If none does, signals the rank's own process.
  void forward(int signal);
  /// The process that does each running rank's work, by the rank's session id.
  std::map<pid_t, pid_t> main_processes();

  /// Stops these workers and their descendants, and removes them. `done` is told whether all processes have gone.
  void retire(const std::vector<int>& workers, std::function<void(bool)> done);
  /// Call whenever children have been reaped.
  void check_retirements();
  /// Marks all workers as about to be stopped, and returns their session ids.
  std::set<pid_t> begin_ending();
  void flush_output();

 private:
  std::string error_file_of(int worker) const;
  void report_exit(int worker, wire::RankEnded ended);
  void remove(int worker);

  const AgentContext& agent_;
  std::function<void(wire::RankEnded)> on_exit_;
  Mailbox mailbox_{agent_.loop};
  OutputWindows windows_{agent_.job.output_window};
  Standby standby_{agent_};
  std::map<int, LocalWorker> workers_;
  std::list<std::optional<TreeStopper>> retirements_;
};

}  // namespace hvdrun
