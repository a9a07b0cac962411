#pragma once

#include <optional>

#include "launcher/agent/job_directories.hpp"
#include "launcher/agent/rendezvous/horovod_server.hpp"
#include "launcher/agent/rendezvous/pmi_server.hpp"
#include "launcher/agent/rendezvous/pmix_server.hpp"
#include "launcher/agent/rendezvous/session_server.hpp"
#include "launcher/agent/workers/worker_environment.hpp"

namespace hvdrun {

/// The part of the agent that runs ranks: it launches each generation, and serves its rendezvous.
class RankService : NonMovable {
 public:
  struct Context {
    EventLoop& loop;
    ChildReaper& reaper;
    const JobDirectories& directories;
    const wire::JobSetup& job;
    const wire::HostSetup& host;
    SendToDriver send;
    /// Like Mailbox::offload, for work that may create files in the job's directories.
    std::function<void(std::function<Callback()>)> prepare;
  };

  /// Call before any thread runs. `environment` is the base of the workers'.
  RankService(Context context, Environment environment);

  LocalWorkers& local_workers() { return local_workers_; }
  /// Does the slow part of a launch ahead of it.
  void get_ready(const std::string& working_directory);
  /// No worker is started any more. Returns the ids of the workers' sessions.
  std::set<pid_t> begin_ending();
  /// Once they have been signalled.
  void turn_away_dismissed();

  /// These throw ProtocolError.
  void launch(wire::JobMap map, wire::Launch launch);
  void on(const wire::Retire& retire);
  void on(const protocol::ChangeDue& due);
  void on(const protocol::GenerationOver& over);
  void on(const wire::OutputCredit& credit) { local_workers_.window(credit.stream).credit(credit.bytes); }
  void on(const wire::ClockCheck& check) { local_workers_.traces().handle(check); }
  void on(const wire::TraceCredit& credit) { local_workers_.traces().handle(credit); }
  void on(wire::Input input);
  void on(const wire::FenceDone& done);
  void on(const protocol::StoreEntry& entry);
  void on(const wire::Departure& departure) { sessions_.handle(departure); }
  void on(const wire::FetchRequest& request);
  void on(const wire::FetchReply& reply) { pmix().handle(reply); }
  void on(const wire::Survey& survey) { local_workers_.survey(survey.id); }
  void on(const wire::StackRequest& request) { local_workers_.dump_stacks(request, environment_); }
  void on(const wire::Forward& forward);

 private:
  void on_exit(int worker);
  /// MPI cannot join new processes to survivors.
  bool offers_mpi() const { return pmix_ && !map_.has_survivors; }
  void register_when_ready();
  void start_workers(const std::vector<Environment>& pmix_variables);
  /// Input, and word from other hosts, can arrive before this host's workers exist.
  void once_started(Callback work);
  void remove_mpi_files() const;
  PmixServer& pmix();

  Context context_;
  Environment environment_;
  std::optional<HostTraits> traits_;
  std::vector<std::vector<int>> domains_;
  LocalWorkers local_workers_;
  SessionServer sessions_;
  MpiProcesses mpi_processes_;
  /// Also under MPI: a Horovod that was built without MPI turns to it, and one with MPI does not.
  HorovodServer horovod_;
  std::optional<PmixServer> pmix_;
  std::optional<PmiServer> pmi_;

  wire::JobMap map_;
  wire::Launch launch_;
  std::set<int> unstarted_;  ///< Workers of the launch.
  std::vector<Callback> until_started_;
  bool is_ending_ = false;
};

}  // namespace hvdrun
