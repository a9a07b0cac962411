// --standby: a Python that has done the script's first imports, and forks ranks. Its code is in python/standby.
//
// Its stdin is a socket, on which it writes an empty line once it is ready, or why it gives up. A request is a byte
// with a rank's three streams and a socket of its own. On that go the length of the variables in a line, and the
// variables, each ending in NUL. The answer is a line with the rank's process id, or a refusal. The rank then waits for
// one more byte.
#pragma once

#include "launcher/agent/context.hpp"
#include "launcher/agent/job_command.hpp"
#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

class Standby : NonMovable {
 public:
  explicit Standby(const AgentContext& agent) : agent_(agent) {}
  ~Standby() { stop(); }

  /// Starts the Python, unless it has been started for this already. The environment is what all of the host's ranks
  /// have, and what native libraries may read when they are loaded.
  void keep_for(const JobCommand& command);
  /// In place of spawn(), for that command with further variables. Nothing if the rank must start cold.
  std::optional<pid_t> fork(const SpawnRequest& request);
  /// For good.
  void end();

 private:
  void start();
  void stop();
  void on_line(const std::string& line);
  /// Throws std::runtime_error with the reason for a cold start.
  pid_t ask_for_rank(const SpawnRequest& request) const;
  void give_up(const std::string& reason);

  const AgentContext& agent_;
  std::optional<JobCommand> command_;
  std::string wrapper_;  ///< The text of the interpreter, if that is a script.
  UniqueFd socket_;
  std::string line_;
  std::optional<FdReader> answers_;
  std::optional<FdReader> output_;
  std::optional<ChildProcess> process_;
  bool is_ready_ = false;
  bool has_given_up_ = false;
  bool has_ended_ = false;
};

}  // namespace hvdrun
