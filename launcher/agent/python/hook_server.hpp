#pragma once

#include <list>
#include <string>
#include <string_view>

#include "launcher/agent/context.hpp"
#include "launcher/agent/job_command.hpp"
#include "launcher/agent/monitor/trace_relay.hpp"
#include "launcher/agent/python/hook_files.hpp"
#include "launcher/agent/python/hook_messages.hpp"
#include "launcher/agent/workers/local_workers.hpp"
#include "launcher/os/event_loop.hpp"

namespace hvdrun {

/// Serves the hooks in this host's Python workers: gives each its pages, and passes on what it has to say.
class HookServer : NonMovable {
 public:
  /// Throws std::system_error.
  HookServer(const AgentContext& agent, LocalWorkers& workers, TraceRelay& traces);
  ~HookServer();

  /// Gives the workers of this command the hook.
  void prepare(JobCommand& command);
  void begin_generation(int size) { size_ = size; }
  /// Takes in what the worker said before it exited.
  void drain(int worker);
  void handle(const wire::TracebackAnswer& answer);

 private:
  struct Connection;

  void accept();
  void on_bytes(Connection& connection, std::string_view bytes);
  void on_message(Connection& connection, const hook::ToAgent& message);
  void admit(Connection& connection, int worker);
  void close(Connection& connection);

  const AgentContext& agent_;
  LocalWorkers& workers_;
  TraceRelay& traces_;
  HookFiles files_{agent_.directories.temporary()};
  UniqueFd listener_;
  FdWatch watch_{agent_.loop, listener_.get()};
  Mailbox mailbox_{agent_.loop};
  std::list<Connection> connections_;
  std::string directory_;
  int size_ = 0;
};

}  // namespace hvdrun
