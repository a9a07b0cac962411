#pragma once

#include <optional>

#include "launcher/agent/output/output_pump.hpp"
#include "launcher/agent/python/standby.hpp"
#include "launcher/os/child_reaper.hpp"

namespace hvdrun {

/// One rank's process and its three streams. It tells the driver of its start.
/// The rank ends when its process does, whoever still holds its pipes.
class Worker : NonMovable {
 public:
  /// The request's descriptors are filled in here. A failure to start is reported as the rank's end.
  Worker(const AgentContext& agent, OutputWindows& windows, Standby& standby, int rank, SpawnRequest request,
         bool reads_stdin, std::function<void(wire::RankEnded)> on_end);

  void set_rank(int rank);
  /// Also the id of its session.
  std::optional<pid_t> pid() const;

  /// No bytes means end of file.
  void give_input(std::string bytes);
  std::string last_errors();
  void add_errors(std::string_view text);
  bool is_blocked() const;
  void flush_output();

 private:
  void start(OutputWindows& windows, Standby& standby, SpawnRequest& request, bool reads_stdin);
  void on_exit(ExitStatus status);
  void close_input_when_written();

  const AgentContext& agent_;
  int rank_;
  std::function<void(wire::RankEnded)> on_end_;
  Mailbox mailbox_;
  std::optional<FdWriter> input_;
  bool input_ended_ = false;
  std::optional<OutputPump> output_;
  std::optional<OutputPump> errors_;
  std::optional<ChildProcess> process_;
};

}  // namespace hvdrun
