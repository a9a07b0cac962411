#pragma once

#include <memory>
#include <set>

#include "launcher/agent/commits/commit_server.hpp"
#include "launcher/agent/monitor/host_monitor.hpp"
#include "launcher/agent/python/hook_server.hpp"
#include "launcher/agent/rendezvous/session_server.hpp"
#include "launcher/agent/workers/worker_launcher.hpp"

namespace hvdrun {

/// The part of the agent that runs ranks. It owns the workers, their monitors and their rendezvous servers, and gives
/// each of the driver's messages to those that it concerns.
class RankService : NonMovable {
 public:
  /// Call before any thread runs. `environment` is the base of the workers'.
  RankService(const AgentContext& agent, const Environment& environment);

  LocalWorkers& workers() { return workers_; }
  CommitServer& commit_server() { return commit_server_; }
  bool has_commits() const { return commits_.has_any(); }
  /// Null under --gloo.
  PmixService* pmix() { return mpi_ ? &mpi_->pmix() : nullptr; }
  void prepare(const wire::HostReport& report, JobCommand command);
  void add_to(wire::AgentKeepalive& keepalive);

  /// No worker is started any more. Returns the workers' session ids.
  std::set<pid_t> begin_ending();
  /// Answers the stopping workers that wait for another generation. Call it once they have been signalled.
  void refuse_stopping_workers();
  /// Sends what is left of the traces and the output.
  void flush();

  /// These throw ProtocolError.
  void launch(SharedJobMap map, wire::Launch launch);
  void on(const wire::Retire& retire);
  void on(const protocol::HostsUpdated& due);
  void on(const protocol::GenerationOver& over);
  void on(const wire::OutputCredit& credit) { workers_.output_windows().of(credit.stream).credit(credit.bytes); }
  void on(const wire::ClockCheck& check) { traces_.handle(check); }
  void on(const wire::TraceCredit& credit) {
    traces_.handle(credit);
    sessions_.handle(credit);
  }
  void on(const wire::Input& input) { launcher_.give_input(input.bytes); }
  void on(const wire::FenceDone& done);
  void on(const protocol::StoreEntry& entry);
  void on(const wire::Departure& departure) { sessions_.handle(departure); }
  void on(const wire::FetchRequest& request);
  static void on(const wire::FetchReply& reply) { PmixService::handle(reply); }
  void on(const wire::RankQuery& query) { monitor_.answer(query); }
  void on(const wire::StackRequest& request) { monitor_.dump_stacks(request, launcher_.environment()); }
  void on(const wire::ForwardSignal& forward);
  void on(const wire::TracebackAnswer& answer);
  void on(const wire::ExpectRanks& expected) { launcher_.expect(expected); }
  void on(const wire::CommitSurvey& survey) { commit_server_.on(survey); }
  void on(const wire::SaveParts& order) { commit_server_.on(order); }
  void on(const wire::ReleaseCommits& release) { commit_server_.on(release); }
  void on(const protocol::ChunkQuery& query) { commit_server_.on(query); }
  void on(const protocol::CommitAnswer& answer) { sessions_.pass_on(answer.worker, answer); }
  void on(protocol::Chunk chunk) {
    const int worker = std::exchange(chunk.query.worker, 0);
    sessions_.pass_on(worker, std::move(chunk));
  }

 private:
  void on_exit(wire::RankEnded ended);
  void on_retired(const std::vector<int>& workers);

  const AgentContext& agent_;
  LocalWorkers workers_{agent_, [this](wire::RankEnded ended) { on_exit(std::move(ended)); }};
  CommitStores commits_;
  CommitServer commit_server_{agent_, commits_};
  TraceRelay traces_{agent_};
  HostMonitor monitor_{agent_, workers_, traces_};
  SessionServer sessions_{agent_, workers_, commits_, traces_};
  HorovodServer horovod_{agent_, workers_};  ///< Also under MPI, for a Horovod that was built without it.
  std::unique_ptr<MpiService> mpi_;          ///< Null under --gloo.
  std::unique_ptr<HookServer> hooks_;        ///< Null under --no-python-hook.
  WorkerLauncher launcher_;
  bool is_ending_ = false;
};

}  // namespace hvdrun
