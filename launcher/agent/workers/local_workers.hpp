#pragma once

#include <list>
#include <map>
#include <optional>
#include <set>

#include "launcher/agent/monitor/oom_watch.hpp"
#include "launcher/agent/monitor/rank_monitor.hpp"
#include "launcher/agent/monitor/stack_dumper.hpp"
#include "launcher/agent/monitor/trace_relay.hpp"
#include "launcher/agent/workers/sole_address.hpp"
#include "launcher/agent/workers/tree_stopper.hpp"
#include "launcher/agent/workers/worker.hpp"
#include "worker_runtime/protocol/commit_store.hpp"

namespace hvdrun {

/// This host's workers, from their appointment until they are retired: starts them, tells the driver how they fare and
/// how they end, and keeps what they have committed. They go by their worker numbers.
class LocalWorkers : NonMovable {
 public:
  /// The setup must outlive this object. `on_exit` follows the word of a worker's end.
  LocalWorkers(EventLoop& loop, ChildReaper& reaper, const wire::JobSetup& setup, std::string directory,
               SendToDriver send, std::function<void(int worker)> on_exit);

  void begin_launch(const wire::JobMap& map, const wire::Launch& launch);
  /// A new worker, or a new rank for one that is here. Returns whether it is new.
  bool appoint(int worker, int rank, const std::string& interface);
  /// Adds the variables that name its files. A failure to start is reported as the worker's end.
  void start(int worker, SpawnRequest request);
  bool has(int worker) const { return members_.contains(worker); }
  /// It is here, and has not been told to end.
  bool is_wanted(int worker) const;

  /// These throw ProtocolError for a worker that is not here.
  int rank_of(int worker) { return member(worker).rank; }
  const std::string& first_interface_of(int worker) { return member(worker).first_interface; }
  /// Also for one that has not been started.
  RankMonitor& monitor(int worker);
  /// Its own, unless a retired worker has left a newer commit.
  const protocol::StoreFiles& store_for(int worker);
  /// A session after one that has entered elastic::run is another program's. It gets none of that one's commits, and
  /// leaves none, since a restart would begin with the first program.
  void begin_session(int worker);
  void entered_run(int worker) { member(worker).has_entered_run = true; }
  bool is_in_later_session(int worker) { return member(worker).is_in_later_session; }
  bool is_inside_mpi(int worker) { return member(worker).inside_mpi; }
  void drop_spare_store() { spare_store_.reset(); }

  /// These do nothing for a rank that is not here any more.
  void set_inside_mpi(int rank, bool inside);
  std::string last_errors_of(int rank);
  /// As if the rank had written these lines to its stderr.
  void add_errors(int rank, std::string_view text);
  std::optional<pid_t> pid_of(int rank);

  TraceRelay& traces() { return traces_; }
  void give_input(const std::string& bytes);
  OutputWindow& window(wire::Stream stream) { return stream == wire::Stream::out ? stdout_window_ : stderr_window_; }
  /// Negative to narrow them again.
  void widen_windows(std::int64_t bytes);

  void add_to(wire::AgentKeepalive& keepalive);
  void survey(std::uint32_t id);
  /// `environment` is the workers'.
  void dump_stacks(const wire::StackRequest& request, const Environment& environment);
  void cancel_stacks() { stacks_.reset(); }
  /// To the outermost processes of each rank that handle it, so that it passes wrapper scripts and spares data loaders;
  /// to the rank's own process if none does.
  void forward(int signal);
  /// By the id of each running rank's session, the process that does its work.
  std::map<pid_t, pid_t> main_processes();

  /// Ends these workers and what they started, forgets them, and calls back with whether all of that has gone.
  void retire(const std::vector<int>& workers, std::function<void(bool)> done);
  /// Call whenever children have been reaped.
  void check_retirements();
  bool is_empty() const { return members_.empty(); }

  /// All workers are about to be told to end. Returns the ids of their sessions.
  std::set<pid_t> begin_ending();
  /// Sends what is left of the output.
  void finish();

 private:
  struct Member {
    int rank = 0;
    std::string first_interface;
    std::optional<RankMonitor> monitor;
    std::optional<Worker> process;
    std::optional<protocol::StoreFiles> store;
    bool is_running = false;
    bool is_dismissed = false;
    bool was_stopped = false;  ///< It was alive and well when it was dismissed.
    bool inside_mpi = false;
    bool has_entered_run = false;
    bool is_in_later_session = false;
  };

  Member& member(int worker);
  std::string error_file_of(int worker) const;
  Member* with_rank(int rank);
  wire::RankView look_at(Member& member) const;
  void report_end(int worker, wire::RankEnded ended);
  static void dismiss(Member& member, std::set<pid_t>& sessions);
  void forget(int worker);

  EventLoop& loop_;
  ChildReaper& reaper_;
  const wire::JobSetup& setup_;
  std::string directory_;
  SendToDriver send_;
  std::function<void(int)> on_exit_;
  Mailbox mailbox_{loop_};
  TraceRelay traces_{loop_, setup_, send_};
  OomWatch oom_;
  double last_keepalive_ = monotonic_seconds();
  OutputWindow stdout_window_{setup_.output_window};
  OutputWindow stderr_window_{setup_.output_window};
  std::map<int, Member> members_;
  std::optional<int> input_reader_;
  bool has_used_libhvd_ = false;
  std::optional<SoleAddress> sole_address_;
  std::optional<protocol::StoreFiles> spare_store_;
  std::optional<StackDumper> stacks_;
  std::list<std::optional<TreeStopper>> retirements_;
};

}  // namespace hvdrun
