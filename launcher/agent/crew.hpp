#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "launcher/agent/oom_watch.hpp"
#include "launcher/agent/rank_monitor.hpp"
#include "launcher/agent/stack_dumper.hpp"
#include "launcher/agent/worker.hpp"

namespace hvdrun {

/// This host's ranks: starts them, and tells the driver how they fare and how they end.
class Crew : Pinned {
 public:
  /// The setup must outlive the crew. `on_exit` follows the word of a rank's end.
  Crew(EventLoop& loop, ChildReaper& reaper, const wire::JobSetup& setup, std::string folder, SendToDriver send,
       std::function<void(int rank)> on_exit);

  /// Adds HVD_HEARTBEAT. A failure to start is reported as the rank's end.
  void start(int rank, SpawnRequest request);
  bool is_empty() const { return members_.empty(); }

  /// These throw ProtocolError for a rank that does not run here.
  Worker& worker(int rank) { return member(rank).worker.value(); }
  RankMonitor& monitor(int rank) { return member(rank).monitor; }
  void set_inside_mpi(int rank, bool inside) { member(rank).inside_mpi = inside; }

  OutputWindow& window(wire::Stream stream) { return stream == wire::Stream::out ? stdout_window_ : stderr_window_; }
  void widen_windows(std::size_t bytes);

  void add_to(wire::AgentPulse& pulse);
  void survey(std::uint32_t id);
  /// `environment` is the workers'.
  void dump_stacks(const wire::StackRequest& request, const Environment& environment);
  /// To the outermost processes of each rank that handle it, so that it passes wrapper scripts and spares data loaders;
  /// to the rank's own process if none does.
  void forward(int signal);

  /// The ranks that still live are about to be told to end. Returns the ids of all ranks' sessions.
  std::set<pid_t> begin_ending();
  /// Sends what is left of the output.
  void finish();

 private:
  struct Member {
    Member(Crew& crew, int rank);

    RankMonitor monitor;
    std::optional<Worker> worker;
    bool is_running = true;
    bool told_to_end = false;
    bool inside_mpi = false;
  };

  Member& member(int rank);
  wire::RankView look_at(int rank, Member& member);
  void report_end(wire::RankEnded ended);

  EventLoop& loop_;
  ChildReaper& reaper_;
  const wire::JobSetup& setup_;
  std::string folder_;
  SendToDriver send_;
  std::function<void(int)> on_exit_;
  Mailbox mailbox_{loop_};
  OomWatch oom_;
  std::map<int, Member> members_;  ///< By rank.
  OutputWindow stdout_window_{setup_.output_window};
  OutputWindow stderr_window_{setup_.output_window};
  std::optional<StackDumper> stacks_;
};

}  // namespace hvdrun
