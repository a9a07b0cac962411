// The interface between the agent and its PMIx plug-in, which is in launcher/agent/pmix/.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/handles.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// The agent, as the plug-in sees it. Only post() may be called off the event loop. See MpiProcesses for the rest.
class PmixHost : NonMovable {
 public:
  virtual ~PmixHost() = default;

  virtual void post(std::function<void()> work) = 0;
  virtual void send(const wire::ToDriver& message) = 0;
  virtual bool admit(int rank, std::optional<ino_t> socket) = 0;
  virtual void initializing(int rank) = 0;
  virtual void finalized(int rank) = 0;
  virtual void aborted(int rank, int code, std::string message) = 0;
  virtual void log(int rank, std::string_view text) = 0;
};

/// The PMIx server through which Open MPI programs find each other. Fences and fetches between hosts go through the
/// driver. Each generation is a PMIx namespace.
class PmixServer : NonMovable {
 public:
  /// The prefix of the names of group fences. Other PMIx fences have no name.
  static constexpr std::string_view kGroupFences = "pmix-group/";

  virtual ~PmixServer() = default;

  /// These two block for tens of milliseconds, and can run on another thread. They throw std::runtime_error. Only the
  /// first start() does anything, and register_job() calls it.
  virtual void start() = 0;
  virtual void register_job(const wire::JobMap& map, int own_node) = 0;
  /// With which a rank of the current generation finds the server. It needs no start().
  virtual Environment variables(int rank) const = 0;

  /// For a call of listen(). If it is PMIx's, makes `socket` the agent's listener, and returns true.
  virtual bool substitute_listener(int socket) = 0;
  /// Until then, connections must stay in the listener's queue. For any thread.
  virtual bool has_job() const = 0;
  /// On PMIx's listener thread, for each accepted connection. Returns the descriptor that PMIx is to serve, or none to
  /// refuse the client.
  virtual UniqueFd admit(UniqueFd connection, std::optional<ino_t> peer_socket) = 0;

  /// From now on, requests from earlier generations are dropped.
  virtual void begin_generation(int generation, int node, int size) = 0;
  /// These return false for an answer that nothing waits for.
  virtual bool finish_fence(const std::string& name, const std::vector<int>& ranks, std::string data) = 0;
  virtual bool finish_fetch(const wire::FetchReply& reply) = 0;
  virtual void serve_fetch(const wire::FetchRequest& request) = 0;
};

struct PmixSettings {
  std::string job_id;
  wire::HostSetup host;
  std::string directory;
  int listener = -1;  ///< A socket on 127.0.0.1, which stays open.
  std::uint16_t port = 0;
};

/// What the plug-in's only function, hvd_pmix_plugin(), points to. The first two members never change.
struct PmixPlugin {
  /// Raise the first number with any change to this file.
  static constexpr int kInterfaceVersion = 2 * 1000 + wire::kProtocolVersion;

  int interface_version;
  const char* release;
  /// Call once: PMIx has global state. The server is never destroyed, because finalizing can wait for killed clients.
  PmixServer& (*create_server)(PmixHost& agent, PmixSettings settings);
};

}  // namespace hvdrun
