#pragma once

#include <memory>
#include <string>
#include <vector>

#include "launcher/agent/rendezvous/mpi_processes.hpp"
#include "launcher/os/event_loop.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// The PMIx server through which Open MPI programs find each other. Fences and fetches between hosts go through the
/// driver. The PMIx library has global state, so a process has one server; it lasts until the process ends, because
/// finalising can wait for clients that were killed.
class PmixServer : NonMovable {
 public:
  /// Begins the names of the fences of groups. Other fences of PMIx have no name.
  static constexpr std::string_view kGroupFences = "pmix-group/";

  /// Call before any thread runs, since it sets variables. `user` is the workers' environment.
  static void configure_process(const Environment& user);

  /// Takes a connection that has just been accepted, and returns what the caller is to have in its place: most often
  /// the same, and nothing if the client is turned away. On PMIx's own thread it waits for the loop.
  static UniqueFd admit(UniqueFd connection);

  PmixServer(EventLoop& loop, MpiProcesses& processes, SendToDriver send, std::string job_id, wire::HostSetup host,
             std::string directory);
  ~PmixServer();

  /// These two block, for tens of milliseconds, and can run on another thread. They throw std::runtime_error.
  void start() const;
  /// Returns the variables with which each of this host's ranks finds the server.
  std::vector<Environment> register_job(const wire::JobMap& map, int own_node) const;

  /// Each generation is a PMIx namespace. From now on, what the ranks of earlier ones ask for is dropped.
  void begin_generation(int generation, int node, int size);

  void handle(const wire::FenceDone& done);
  void handle(const wire::FetchRequest& request);
  void handle(const wire::FetchReply& reply);

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace hvdrun
