// Asks OpenSSH's client what ssh_config says about a host.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/os/spawn.hpp"
#include "launcher/transport/ssh/config_outline.hpp"
#include "launcher/transport/ssh/ssh_settings.hpp"

namespace hvdrun {

/// Runs commands for one thread, and lets another end them with all that they have started.
class CommandRunner : NonMovable {
 public:
  /// Blocks, and returns the wait status. Throws std::system_error, and LoginError once cancelled.
  int run(const SpawnRequest& request);
  void cancel();

 private:
  std::mutex mutex_;
  pid_t pid_ = 0;
  bool cancelled_ = false;
};

/// `COMMAND -G NAME REMOTE_COMMAND`.
struct SshQuestion {
  std::vector<std::string> command;
  std::string name;
  std::string remote_command;
  bool may_share = false;  ///< Whether the answer depends on nothing but the arguments and the files.
};

/// Can be used from several threads. Hosts share an answer where a ConfigOutline shows that it holds for them.
class SshReader : NonMovable {
 public:
  /// Blocks. StrictHostKeyChecking is left out if nothing sets it. Throws LoginError with ssh's complaint, and
  /// std::system_error.
  SshSettings read(const SshQuestion& question, CommandRunner& runner);

 private:
  struct Answer {
    std::string name;
    SshSettings settings;
    std::vector<std::string> files;
    std::optional<ConfigOutline> outline;  ///< If it is known to be complete.
  };
  /// Null if ssh failed.
  using SharedAnswer = std::shared_ptr<const Answer>;
  /// The answers to one command, by group. The first has the outline that defines the groups.
  struct Answers {
    std::chrono::steady_clock::time_point began;
    std::map<std::string, std::shared_future<SharedAnswer>> by_group;
  };

  static SharedAnswer ask(const SshQuestion& question, CommandRunner& runner);
  /// Asks if no other thread has done so for the group. Null if that thread fails or takes long.
  SharedAnswer ask_once(Answers& answers, const std::string& group, const SshQuestion& question, CommandRunner& runner,
                        bool& has_asked);
  std::shared_ptr<Answers> recent_answers(const SshQuestion& question);

  std::mutex mutex_;
  std::map<std::vector<std::string>, std::shared_ptr<Answers>> by_command_;
};

}  // namespace hvdrun
