// Horovod's rendezvous for Gloo: a front on the job's store, and its elastic workers' way into the next generation.
//
// Each worker has a port of its own, which says who asks. Its first request of a generation is held until every rank
// has made one, so Gloo's timeout does not cover the time that a peer needs to start, or to notice a failure. Horovod
// empties a scope between two uses of it. Here each use has keys of its own, so nothing is ever deleted.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "launcher/agent/rendezvous/horovod_notices.hpp"
#include "launcher/agent/rendezvous/http_server.hpp"
#include "launcher/agent/workers/local_workers.hpp"
#include "launcher/hosts/placement.hpp"

namespace hvdrun {

class HorovodServer : NonMovable {
 public:
  /// The prefix of its keys and fences.
  static constexpr std::string_view kPrefix = "horovod/";

  HorovodServer(const AgentContext& agent, LocalWorkers& local_workers)
      : agent_(agent), local_workers_(local_workers) {}

  /// `places` are by rank.
  void begin_generation(int generation, std::vector<RankPlace> places, const std::vector<int>& workers);
  /// For a worker that is about to start. Throws std::system_error.
  void add_variables(Environment& environment, int worker);
  void refuse_stopping_workers();
  void forget(const std::vector<int>& workers);

  void handle(const protocol::StoreEntry& entry);
  void handle(const wire::FenceDone& done);
  void handle(const protocol::HostsUpdated& due);
  void handle(const protocol::GenerationOver& over);

 private:
  using Request = HttpServer::Request;
  struct Client {
    Client(HorovodServer& owner, int worker);

    HttpServer server;
    int generation;                   ///< The generation whose ranks the worker has been given.
    std::map<std::string, int> uses;  ///< How often each scope has been used and deleted.
    std::optional<HorovodRegistration> registration;
    std::optional<Request> held;
    std::string awaited_key;  ///< For the held request; empty if that awaits the other ranks.
    Timer timeout;
  };
  struct GenerationState {
    int generation = -1;
    std::vector<RankPlace> places;
    std::vector<int> workers;
    std::set<int> arrived;
    bool have_all_arrived = false;
    bool is_synced = false;
    bool change_is_due = false;
    bool is_over = false;
    std::map<std::string, std::optional<std::string>> values;  ///< Nothing for a key that has been asked for.
  };

  void on_request(int worker, const Request& request);
  void on_rejoin(int worker, const Request& request);
  void on_registration(int worker, const Request& request);
  void on_store_request(int worker, const Request& request, const std::string& scope, const std::string& key);
  void hold_until_all_arrive(int worker, const Request& request);
  void note_if_synced();
  void notify();
  void retry_held(int worker, Client& client);
  /// Answers the held request, if there is one.
  static void release(Client& client, unsigned status, std::string_view body = "");

  const AgentContext& agent_;
  LocalWorkers& local_workers_;
  /// Under MPI, no worker outlives its generation.
  bool is_elastic_ = agent_.job.is_elastic && agent_.job.controller == wire::Controller::gloo;
  Mailbox mailbox_{agent_.loop};
  Timer next_notice_{agent_.loop};
  std::map<int, Client> clients_;
  GenerationState current_;
};

}  // namespace hvdrun
