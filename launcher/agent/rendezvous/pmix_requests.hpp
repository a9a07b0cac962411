// What the PMIx library asks of the agent for its clients. Every request of a running generation gets an answer: the
// library itself refuses those for which there is no callback, such as spawning and name publishing.
#pragma once

#include <pmix_server.h>

#include <deque>
#include <list>
#include <map>
#include <mutex>

#include "launcher/agent/rendezvous/pmix_group_relay.hpp"
#include "launcher/agent/rendezvous/pmix_server.hpp"

namespace hvdrun {

/// Ends a request that waits for data from other hosts. Without data, the request fails.
using PmixReply = std::function<void(std::optional<std::string> data)>;

struct PmixServer::State {
  std::string namespace_of(int generation) const { return job_name + "-" + std::to_string(generation); }

  EventLoop& loop;
  MpiProcesses& processes;
  SendToDriver send;
  const std::string job_name;
  const wire::HostSetup host;
  const std::string directory;
  Mailbox mailbox;
  std::list<PmixGroupRelay> relays;

  // Of the current generation.
  std::string job_namespace;
  int node = 0;
  pmix_rank_t size = 0;
  std::map<std::pair<std::string, std::vector<int>>, std::deque<PmixReply>> fences;  ///< By name and members.
  std::map<std::uint32_t, PmixReply> fetches;
  std::uint32_t next_fetch = 0;
  std::uint32_t groups_entered = 0;

  std::mutex registering;
  int registered_generation = -1;
};

/// PMIx's callbacks carry no context, and run on its threads. They only post to the loop, where this state lives. Call
/// it on the loop's thread.
void route_pmix_requests_to(PmixServer::State& state);
pmix_server_module_t pmix_callbacks();

/// From any thread. Does nothing if the process belongs to an earlier generation.
void on_loop_for(const pmix_proc_t& process, std::function<void(PmixServer::State&)> work);

}  // namespace hvdrun
