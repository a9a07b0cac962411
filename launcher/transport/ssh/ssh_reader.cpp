#include "launcher/transport/ssh/ssh_reader.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/transport/ssh/login_error.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxSshTextBytes = std::size_t{64} << 20;
/// A host that is tried again, or joins later, gets the files as they are then.
constexpr std::chrono::seconds kAnswerLifetime{5};
/// One host's Match exec must not hold up the others.
constexpr std::chrono::seconds kMaxWaitForAnswer{1};

/// A file, unlike a pipe, neither fills up nor waits for a background process to close it.
class CapturedStream {
 public:
  CapturedStream() : file_(::memfd_create("ssh", MFD_CLOEXEC)) {
    if (!file_) throw_errno("ssh");
  }
  int fd() const { return file_.get(); }
  std::string text() const { return read_file(fmt::format("/proc/self/fd/{}", fd()), kMaxSshTextBytes); }

 private:
  UniqueFd file_;
};

std::vector<std::string> files_in_log(std::string_view log) {
  constexpr std::string_view kPrefix = "debug1: Reading configuration data ";
  std::vector<std::string> files;
  for (const std::string_view line : split(log, '\n')) {
    if (line.starts_with(kPrefix)) files.emplace_back(trim(line.substr(kPrefix.size())));
  }
  return files;
}

std::string complaints_in_log(std::string_view log) {
  std::vector<std::string> complaints;
  for (const std::string_view line : split(log, '\n')) {
    const bool is_chatter = line.starts_with("debug") || line.starts_with("OpenSSH_") || trim(line).empty();
    if (!is_chatter) complaints.emplace_back(trim(line));
  }
  return printable(join(complaints, "; "), 500);
}

/// Nothing if there is no file, which may mean that the log went elsewhere, or if one cannot be read again.
std::optional<ConfigOutline> outline_of(const std::vector<std::string>& files) {
  std::vector<std::string> texts;
  for (const std::string& file : files) {
    std::error_code ignored;
    if (file != "/dev/null" && !std::filesystem::is_regular_file(file, ignored)) return std::nullopt;
    auto text = try_read_file(file, kMaxSshTextBytes);
    if (!text) return std::nullopt;
    texts.push_back(std::move(*text));
  }
  return texts.empty() ? std::nullopt : std::optional(ConfigOutline(texts));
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

SshReader::SharedAnswer SshReader::ask(const SshQuestion& question, CommandRunner& runner) {
  const CapturedStream output;
  const CapturedStream errors;
  SpawnRequest request{.command = question.command,
                       .environment = read_environment(),
                       .output = output.fd(),
                       .errors = errors.fd(),
                       .parent_death_signal = SIGKILL};
  request.command.insert(request.command.end(), {"-G", "-v", question.name, question.remote_command});
  request.environment["SSH_ASKPASS_REQUIRE"] = "never";
  const int status = runner.run(request);
  const std::string log = errors.text();
  auto settings = status == 0 ? SshSettings::parse(output.text()) : std::nullopt;
  if (!settings) {
    const std::string complaints = complaints_in_log(log);
    throw LoginError(
        "ssh does not accept its settings: " +
        (complaints.empty() ? "`ssh -G` printed none, with status " + std::to_string(status) : complaints));
  }

  Answer answer{question.name, std::move(*settings), files_in_log(log)};
  answer.outline = outline_of(answer.files);
  const bool may_set_ask = answer.outline && answer.outline->may_set_ask(answer.name, answer.settings.host_name());
  if (answer.settings.get("stricthostkeychecking") == "ask" && !may_set_ask) {
    answer.settings.values.erase("stricthostkeychecking");
  }
  return std::make_shared<const Answer>(std::move(answer));
}

std::shared_ptr<SshReader::Answers> SshReader::recent_answers(const SshQuestion& question) {
  const auto now = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex_);
  std::erase_if(by_command_, [&](const auto& entry) { return now - entry.second->began > kAnswerLifetime; });
  std::shared_ptr<Answers>& answers = by_command_[question.command];
  if (!answers) answers = std::make_shared<Answers>(Answers{now});
  return answers;
}

SshReader::SharedAnswer SshReader::ask_once(Answers& answers, const std::string& group, const SshQuestion& question,
                                            CommandRunner& runner, bool& has_asked) {
  std::promise<SharedAnswer> promise;
  std::unique_lock lock(mutex_);
  const auto [entry, is_new] = answers.by_group.try_emplace(group, promise.get_future());
  const std::shared_future<SharedAnswer> future = entry->second;
  lock.unlock();
  has_asked = is_new;
  if (!is_new) return future.wait_for(kMaxWaitForAnswer) == std::future_status::ready ? future.get() : nullptr;
  try {
    promise.set_value(ask(question, runner));
  } catch (...) {
    promise.set_value(nullptr);
    throw;
  }
  return future.get();
}

SshSettings SshReader::read(const SshQuestion& question, CommandRunner& runner) {
  if (!question.may_share) return ask(question, runner)->settings;
  const std::shared_ptr<Answers> answers = recent_answers(question);
  bool has_asked = false;
  const SharedAnswer first = ask_once(*answers, "first", question, runner, has_asked);
  if (has_asked) return first->settings;
  if (!first || !first->outline) return ask(question, runner)->settings;

  const ConfigOutline& outline = first->outline.value();
  const auto group = outline.group_of(question.name);
  if (!group) return ask(question, runner)->settings;
  const SharedAnswer model =
      group == outline.group_of(first->name) ? first : ask_once(*answers, *group, question, runner, has_asked);
  if (has_asked) return model->settings;
  if (model && model->files == first->files) {
    if (auto settings = outline.transfer(model->settings, model->name, question.name)) return std::move(*settings);
  }
  return ask(question, runner)->settings;
}

}  // namespace hvdrun
