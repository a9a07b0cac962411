// What the PMIx library asks of the agent for its clients. Every request of a running generation gets an answer: the
// library itself refuses those for which there is no callback, such as spawning and name publishing.
#pragma once

#include <pmix_server.h>

#include <deque>
#include <map>

#include "launcher/agent/rendezvous/pmix_server.hpp"

namespace hvdrun {

/// Completes a request that waits for data from other hosts. Without data, the request fails.
using PmixReply = std::function<void(std::optional<std::string> data)>;

/// The current generation's requests. Only the agent's event loop touches them.
struct PmixState {
  PmixHost& agent;
  std::string job_namespace;
  int node = 0;
  pmix_rank_t size = 0;
  std::map<std::pair<std::string, std::vector<int>>, std::deque<PmixReply>> fences;  ///< By name and members.
  std::map<std::uint32_t, PmixReply> fetches;
  std::uint32_t last_fetch = 0;
  std::uint32_t groups_entered = 0;
};

/// Call once. The callbacks run on PMIx's threads and carry no context, so they post their work on a global `state`.
pmix_server_module_t pmix_callbacks(PmixState& state);

/// From any thread. Does nothing if the process belongs to an earlier generation.
void on_loop_for(const pmix_proc_t& process, std::function<void(PmixState&)> work);

}  // namespace hvdrun
