#pragma once

#include "launcher/agent/context.hpp"
#include "launcher/agent/rendezvous/pmix_server.hpp"
#include "launcher/os/loopback.hpp"

namespace hvdrun {

/// Blocks on the file system. Throws std::runtime_error.
const PmixPlugin& load_pmix_plugin(const Environment& environment);

/// Runs the PMIx server once it is needed. Its start reads the host's whole topology, and most programs never connect.
class PmixService : NonMovable {
 public:
  /// Call before any thread runs, since it sets environment variables for PMIx. `environment` is the workers'.
  PmixService(const AgentContext& agent, PmixHost& host, const Environment& environment);

  /// Call once, on another thread. Returns why PMIx cannot be served, or "".
  std::string open(const PmixPlugin& plugin);
  /// The process's only one, or null. For any thread.
  static PmixServer* server();

  void begin_generation(const SharedJobMap& map, int node);
  /// Calls `start_workers` when they may connect, unless another generation has begun by then.
  void prepare_generation(Callback start_workers);

  /// These throw ProtocolError.
  static void handle(const wire::FenceDone& done);
  void handle(const wire::FetchRequest& request);
  static void handle(const wire::FetchReply& reply);

 private:
  void once_registered(Callback work);

  const AgentContext& agent_;
  PmixHost& host_;
  LoopbackListener listener_;
  FdWatch first_client_{agent_.loop, listener_.socket.get()};
  bool is_needed_ = false;
  SharedJobMap map_;
  int node_ = 0;
  bool is_registered_ = false;
  std::vector<Callback> after_registration_;  ///< Not empty while the generation is being registered.
};

}  // namespace hvdrun
