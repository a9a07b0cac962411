#pragma once

#include <list>
#include <map>
#include <set>
#include <string>

#include "launcher/agent/commits/commit_stores.hpp"
#include "launcher/agent/monitor/trace_relay.hpp"
#include "launcher/agent/workers/local_workers.hpp"
#include "worker_runtime/protocol/worker_messages.hpp"

namespace hvdrun {

/// Serves the libhvd sessions of this host's workers, on a Unix socket in the job's private directory: a front on the
/// job's store and fences, notices of ranks that have exited, and the way from one generation into the next. Messages
/// from a connection of an earlier generation are dropped.
class SessionServer : NonMovable {
 public:
  /// Throws std::system_error.
  SessionServer(const AgentContext& agent, LocalWorkers& local_workers, CommitStores& commits, TraceRelay& traces);
  ~SessionServer();

  const std::string& socket_path() const { return path_; }

  /// `welcome` has what is the same for all of the `workers`.
  void begin_generation(protocol::Welcome welcome, const std::vector<int>& workers);
  void worker_exited(int worker);
  /// Refuses the workers that wait for the next generation but are being stopped.
  void refuse_stopping_workers();

  void handle(const protocol::StoreEntry& entry);
  void handle(const wire::FenceDone& done);
  void handle(const wire::TraceCredit& credit);
  void handle(const wire::Departure& departure);
  void handle(const protocol::HostsUpdated& due);
  void handle(const protocol::GenerationOver& over);
  /// The driver's answer to a worker's query.
  void pass_on(int worker, const protocol::ToWorker& answer);

 private:
  struct Connection;
  struct GenerationState {
    protocol::Welcome welcome;
    std::map<int, int> sessions_opened;  ///< By worker.
    int sessions_announced = 0;
    std::map<std::string, std::set<int>> barriers;  ///< By name, the workers that have arrived.
    std::set<std::string> keys_asked;
    std::vector<wire::Departure> departures;
    std::optional<protocol::GenerationOver> over;
  };

  void accept();
  void on_bytes(Connection& connection, std::string_view bytes);
  void on_message(Connection& connection, const protocol::FromWorker& message);
  void on_closed(Connection& connection);
  void on(Connection& connection, const protocol::Hello& hello);
  void on(Connection& connection, const protocol::Rejoin& rejoin);
  void on(Connection& connection, const protocol::StoreEntry& entry);
  void on(Connection& connection, const protocol::StoreQuery& query);
  void on(Connection& connection, const protocol::Barrier& barrier);
  void on(Connection& connection, const protocol::EnteredElasticRun& run);
  void on(Connection& connection, const protocol::FlushTimeline& flush);
  void on(const Connection& connection, protocol::CommitQuery query);
  void on(const Connection& connection, protocol::ChunkQuery query);
  static void on(Connection& connection, const protocol::WantsTimeline& wish);
  static void on(Connection& connection, const protocol::Goodbye& goodbye);
  /// A second session would take over the first one's progress page and commits. Throws ProtocolError.
  void refuse_second_session(int worker);
  void admit(Connection& connection, const UniqueFd& page);
  void refuse(Connection& connection, const std::string& reason);
  bool is_current(const Connection& connection) const;

  const AgentContext& agent_;
  LocalWorkers& local_workers_;
  CommitStores& commits_;
  TraceRelay& traces_;
  std::string path_ = agent_.directories.temporary() + "/agent.socket";
  UniqueFd listener_;
  FdWatch watch_{agent_.loop, listener_.get()};
  Mailbox mailbox_{agent_.loop};
  std::list<Connection> connections_;
  GenerationState current_;
};

}  // namespace hvdrun
