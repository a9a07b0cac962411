#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/agent/job_command.hpp"
#include "launcher/agent/rendezvous/horovod_server.hpp"
#include "launcher/agent/rendezvous/mpi_service.hpp"
#include "launcher/agent/workers/address_filter.hpp"
#include "launcher/agent/workers/worker_environment.hpp"

namespace hvdrun {

/// Starts each generation's new workers, with their environment variables and CPU binding, once the host is prepared.
class WorkerLauncher : NonMovable {
 public:
  /// `mpi` is null if the job serves none.
  WorkerLauncher(const AgentContext& agent, LocalWorkers& workers, HorovodServer& horovod, MpiService* mpi)
      : agent_(agent), workers_(workers), horovod_(horovod), mpi_(mpi) {}

  const Environment& environment() const { return command_.environment; }

  /// Does the slow part of a launch ahead of it, on another thread.
  void prepare(const wire::HostReport& report, JobCommand command);
  /// The launch's workers must have their ranks.
  void launch(SharedJobMap map, wire::Launch launch);
  /// Under --standby, on a host that may get ranks later.
  void expect(const wire::ExpectRanks& expected);
  /// Input, signals and requests from other hosts can arrive before this host's workers exist.
  void once_started(Callback work);
  void give_input(const std::string& bytes);
  /// Adds the reason to the report of a rank that disable_open_mpi() has stopped.
  void explain_failure(wire::RankEnded& ended) const;

 private:
  /// MPI cannot join new processes to survivors.
  bool offers_mpi() const { return mpi_ != nullptr && !map_->has_survivors; }
  bool offers_pmix() const { return offers_mpi() && map_->pmix_error.empty() && PmixService::server() != nullptr; }
  std::string why_no_open_mpi() const { return "Open MPI needs PMIx on every host, but " + map_->pmix_error; }
  /// The command with the variables that depend only on the host and its number of ranks.
  JobCommand command_for(const wire::Launch& launch);
  void start_when_prepared();
  void start_workers();

  const AgentContext& agent_;
  LocalWorkers& workers_;
  HorovodServer& horovod_;
  MpiService* mpi_;
  JobCommand command_;
  std::optional<HostTraits> traits_;  ///< Once the host is prepared.
  std::optional<AddressFilter> address_filter_;
  std::optional<int> stdin_worker_;
  SharedJobMap map_;  ///< From the first launch on.
  wire::Launch launch_;
  std::optional<wire::Launch> expected_;
  std::set<int> unstarted_;
  std::vector<Callback> deferred_;
};

}  // namespace hvdrun
