#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launcher/agent/context.hpp"
#include "launcher/agent/job_command.hpp"
#include "launcher/os/serial_thread.hpp"

namespace hvdrun {

/// The agent's side of --sync; see wire/sync.hpp. The work is done on a thread of its own.
class SyncReceiver : NonMovable {
 public:
  /// `error` is empty if the command can run.
  using Done = std::function<void(JobCommand command, std::string error)>;

  /// Calls back with the command as it runs in this host's copy, if it needs one.
  SyncReceiver(const AgentContext& agent, wire::Snapshot snapshot, JobCommand command, Done done);

  void on(wire::FileData data);
  /// Once the job's processes have gone. Gives up a copy that is still being made.
  void close(Callback closed);

 private:
  class Transfer;

  Mailbox mailbox_;
  std::shared_ptr<Transfer> transfer_;
  SerialThread thread_;
};

}  // namespace hvdrun
