#pragma once

#include <map>
#include <optional>
#include <set>

#include "launcher/agent/rendezvous/mpi_processes.hpp"
#include "launcher/os/loopback.hpp"

namespace hvdrun {

using PmiLine = std::map<std::string, std::string, std::less<>>;
/// "cmd=put key=a value=b". Nothing unless it is all such pairs, with a command.
std::optional<PmiLine> parse_pmi_line(std::string_view line);
/// The value of PMI_process_mapping.
std::string pmi_process_mapping(const std::vector<int>& ranks_per_node);

/// Serves PMI-1, with which MPICH and its derivatives start. A rank connects to PMI_PORT: unlike an inherited PMI_FD,
/// that passes every wrapper, serves one program after another, and leaves other programs' descriptors alone.
///
/// MPICH 4.0 on UCX often deadlocks in MPI_Finalize: a rank in the last barrier no longer answers the peers that
/// are still disconnecting. So a rank that has waited for a while in what may be that barrier is let go on, and closes
/// its connections. It then waits at its next request, until the barrier is really over.
class PmiServer : NonMovable {
 public:
  static constexpr std::string_view kFence = "pmi";

  PmiServer(const AgentContext& agent, LocalWorkers& local_workers, MpiProcesses& processes);

  void add_variables(Environment& environment, int worker) const;
  void begin_generation(int generation, int node, const std::vector<int>& ranks_per_node,
                        const std::vector<int>& workers);
  void handle(const wire::FenceDone& done);
  /// MPICH 5 always puts its shared memory in /dev/shm, and leaves it there when its ranks are killed.
  void remove_shared_memory_files() const;

 private:
  using Client = LoopbackServer::Client;
  struct Connection {
    explicit Connection(EventLoop& loop) : timeout(loop) {}

    std::string unread;
    std::optional<int> worker;
    bool has_addresses = false;    ///< It has read its peers' addresses, and has put nothing since.
    bool is_ahead = false;         ///< It has been let out of a barrier that is not over.
    std::optional<PmiLine> spawn;  ///< The lines so far of a request to spawn.
    Timer timeout;
  };

  void on_bytes(Client client, std::string_view bytes);
  /// These return the reply, which can be empty, or nullopt to close the connection.
  std::optional<std::string> answer_text(Client client, std::string_view text);
  std::optional<std::string> answer(Client client, const PmiLine& line);
  std::optional<std::string> greet(Client client, const PmiLine& line);
  void enter_barrier(Client client);

  const AgentContext& agent_;
  LocalWorkers& local_workers_;
  MpiProcesses& processes_;
  std::map<Client, Connection> connections_;
  LoopbackServer server_;

  // Of the current generation.
  std::string store_name_;
  int node_ = 0;
  int size_ = 0;
  std::set<int> workers_;
  std::map<std::string, std::string, std::less<>> values_;
  std::string unshared_;  ///< Puts since the last barrier, as lines of "KEY VALUE".
  std::map<int, Client> in_barrier_;
  std::map<int, Client> in_fence_;
};

}  // namespace hvdrun
