#include "launcher/transport/ssh/ssh_reader.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <iterator>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"

namespace hvdrun {
namespace {

/// A host that is tried again, or joins later, gets the files as they are then.
constexpr std::chrono::seconds kCacheLifetime{5};
/// One host's Match exec must not hold up the others.
constexpr std::chrono::seconds kSharedRunTimeout{1};

/// A file, unlike a pipe, neither fills up nor waits for a background process to close it.
class CapturedStream {
 public:
  CapturedStream() : file_(::memfd_create("ssh", MFD_CLOEXEC)) {
    if (!file_) throw_errno("ssh");
  }
  int fd() const { return file_.get(); }
  std::string text() const { return read_file(fmt::format("/proc/self/fd/{}", fd()), kMaxSshFileBytes); }

 private:
  UniqueFd file_;
};

std::string errors_in_log(std::string_view log) {
  std::vector<std::string> errors;
  for (const std::string_view line : split(log, '\n')) {
    const bool is_debug = line.starts_with("debug") || line.starts_with("OpenSSH_") || trim(line).empty();
    if (!is_debug) errors.emplace_back(trim(line));
  }
  return printable(join(errors, "; "), 500);
}

/// The lines of all files that the log of `ssh -v` names. Empty if one of them cannot be read again.
std::vector<SshConfigLine> config_in_log(std::string_view log) {
  constexpr std::string_view kPrefix = "debug1: Reading configuration data ";
  std::vector<SshConfigLine> config;
  for (const std::string_view line : split(log, '\n')) {
    if (!line.starts_with(kPrefix)) continue;
    const std::string file(trim(line.substr(kPrefix.size())));
    std::error_code ignored;
    if (file != "/dev/null" && !std::filesystem::is_regular_file(file, ignored)) return {};
    const auto text = try_read_file(file, kMaxSshFileBytes);
    if (!text) return {};
    std::ranges::move(split_ssh_config(*text), std::back_inserter(config));
  }
  return config;
}

}  // namespace

int CommandRunner::run(const SpawnRequest& request) {
  std::unique_lock lock(mutex_);
  if (cancelled_) throw LoginError("cancelled");
  const pid_t pid = spawn(request);
  pid_ = pid;
  lock.unlock();
  // It is reaped only under the lock, so that cancel() cannot signal a reused id.
  siginfo_t ended{};
  while (::waitid(P_PID, pid, &ended, WEXITED | WNOWAIT) < 0 && errno == EINTR) {
  }
  lock.lock();
  pid_ = 0;
  int status = -1;
  ::waitpid(pid, &status, 0);
  return status;
}

void CommandRunner::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  if (pid_ != 0) ::kill(-pid_, SIGKILL);
}

SshReader::Result SshReader::run(const SshQuery& query, CommandRunner& runner) {
  const CapturedStream output;
  const CapturedStream errors;
  SpawnRequest request{.command = query.command,
                       .environment = read_environment(),
                       .output = output.fd(),
                       .errors = errors.fd(),
                       .parent_death_signal = SIGKILL};
  request.command.insert(request.command.end(), {"-G", "-v", query.name, query.remote_command});
  request.environment["SSH_ASKPASS_REQUIRE"] = "never";
  const int status = runner.run(request);
  const std::string log = errors.text();
  auto settings = status == 0 ? SshSettings::parse(output.text()) : std::nullopt;
  if (!settings) {
    std::string reason = errors_in_log(log);
    if (reason.empty()) reason = fmt::format("`ssh -G` printed none, with status {}", status);
    throw LoginError("ssh does not accept its settings: " + reason);
  }
  Result result{query.name, std::move(*settings), config_in_log(log)};
  result.signature = host_signature(result.config, query.name);
  const bool is_ask = result.settings.get("stricthostkeychecking") == "ask";
  if (is_ask && !may_set_ask(result.config, {query.name, result.settings.host_name()})) {
    result.settings.values.erase("stricthostkeychecking");
  }
  return result;
}

std::shared_ptr<const SshReader::Result> SshReader::run_once(const std::string& group, const SshQuery& query,
                                                             CommandRunner& runner) {
  const auto now = std::chrono::steady_clock::now();
  std::promise<std::shared_ptr<const Result>> promise;
  std::unique_lock lock(mutex_);
  std::erase_if(cache_, [&](const auto& entry) { return now - entry.second.started > kCacheLifetime; });
  const auto [entry, is_new] = cache_.try_emplace({query.command, group}, CacheEntry{now, promise.get_future()});
  const auto shared = entry->second.result;
  lock.unlock();
  if (!is_new) return shared.wait_for(kSharedRunTimeout) == std::future_status::ready ? shared.get() : nullptr;
  try {
    Result result = run(query, runner);
    if (!group.empty()) result.config = std::vector<SshConfigLine>();
    promise.set_value(std::make_shared<const Result>(std::move(result)));
  } catch (...) {
    promise.set_value(nullptr);
    throw;
  }
  return shared.get();
}

SshSettings SshReader::read(const SshQuery& query, CommandRunner& runner) {
  // The first run shows which files there are.
  auto shared = query.may_share ? run_once("", query, runner) : nullptr;
  const auto signature = shared ? host_signature(shared->config, query.name) : std::nullopt;
  if (signature && (!shared->signature || shared->signature->lines != signature->lines)) {
    shared = run_once(signature->lines, query, runner);
  }
  if (shared && shared->name == query.name) return shared->settings;
  if (shared && shared->signature && signature) {
    if (auto settings = transfer_settings(shared->settings, *shared->signature, *signature))
      return std::move(*settings);
  }
  return run(query, runner).settings;
}

}  // namespace hvdrun
