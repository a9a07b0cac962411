#pragma once

#include "launcher/driver/checkpoints/checkpoint_writer.hpp"
#include "launcher/driver/checkpoints/commit_finder.hpp"
#include "launcher/supervisor/events.hpp"

namespace hvdrun {

/// The driver's part in commits and checkpoints. Their bytes bypass the job's state machine, which only hears that a
/// checkpoint exists, and that an ending job is still writing one.
class JobCommits : NonMovable {
 public:
  struct Listener {
    std::function<void(const std::string&)> log;
    std::function<void(const action::LogEvent&)> record;
    std::function<void(Event)> dispatch;
  };

  /// `opened` is empty without --checkpoint-dir.
  JobCommits(EventLoop& loop, AgentLinks& links, std::optional<OpenedCheckpoints> opened, Seconds interval,
             Listener listener);

  /// Sees every message of the agents. Returns whether it has taken this one.
  bool take(int host, wire::ToDriver& message);
  void forget(int host);
  void begin_ending();
  /// Ctrl-C. Gives up on a last checkpoint that the user has been told of. Returns whether there was one.
  bool give_up();
  /// Once the job has ended. Calls back when no write is under way, with what the user has lost; empty if nothing.
  void finish(bool has_succeeded, std::function<void(const std::string& loss)> done);

 private:
  void report_resumption(const Checkpoint& checkpoint) const;
  void keep_job_waiting();

  Listener listener_;
  CommitHolders holders_;
  std::optional<CheckpointDisk> disk_;
  std::optional<CheckpointWriter> writer_;
  CommitFinder finder_;
  Timer ending_timer_;
  int busy_seconds_ = 0;
  bool was_asked_ = false;  ///< By ranks that make commits.
  bool has_given_up_ = false;
  Callback finished_;
};

}  // namespace hvdrun
