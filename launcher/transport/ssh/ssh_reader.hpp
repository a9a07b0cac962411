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
#include "launcher/transport/ssh/ssh_config.hpp"

namespace hvdrun {

/// Runs commands on one thread, and lets another thread kill them with their process groups.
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
struct SshQuery {
  std::vector<std::string> command;
  std::string name;
  std::string remote_command;
  bool may_share = false;  ///< Whether the result depends on nothing but the arguments and the files.
};

/// Thread-safe. Hosts with equal signatures share one run of `ssh -G`.
class SshReader : NonMovable {
 public:
  /// Blocks. StrictHostKeyChecking is left out if nothing sets it. Throws LoginError and std::system_error.
  SshSettings read(const SshQuery& query, CommandRunner& runner);

 private:
  struct Result {
    std::string name;
    SshSettings settings;
    std::vector<SshConfigLine> config;  ///< Empty unless all files that ssh read are known.
    std::optional<HostSignature> signature;
  };
  struct CacheEntry {
    std::chrono::steady_clock::time_point started;
    std::shared_future<std::shared_ptr<const Result>> result;
  };

  static Result run(const SshQuery& query, CommandRunner& runner);
  /// Runs ssh unless another thread has done so for this command and `group`. Null if that run fails or takes long.
  /// Only the result of the empty group keeps its `config`.
  std::shared_ptr<const Result> run_once(const std::string& group, const SshQuery& query, CommandRunner& runner);

  std::mutex mutex_;
  std::map<std::pair<std::vector<std::string>, std::string>, CacheEntry> cache_;
};

}  // namespace hvdrun
