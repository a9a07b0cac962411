#include "launcher/agent/python/standby.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/unix_socket.hpp"
#include "launcher/agent/workers/process_table.hpp"
#include "launcher/base/embedded_file.hpp"
#include "launcher/os/python.hpp"

HVD_EMBED_FILE(standby_program, HVD_STANDBY_PROGRAM)

namespace hvdrun {
namespace {

using Outcome = wire::StandbyReport::Outcome;

/// A fork takes milliseconds, and the event loop waits for it.
constexpr timeval kForkTimeout{.tv_sec = 2};
constexpr std::size_t kMaxWrapperBytes = 64 << 10;

}  // namespace

void Standby::keep_for(const JobCommand& command) {
  const bool is_same = command_ && command_->environment == command.environment;
  if (has_ended_ || (is_same && (has_given_up_ || process_.value().running()))) return;
  stop();
  command_ = command;
  has_given_up_ = false;
  try {
    start();
  } catch (const std::runtime_error& error) {
    give_up(error.what());
  }
}

void Standby::start() {
  const JobCommand& command = command_.value();
  std::vector<std::string> words = command.words;
  const auto target = words.begin() + (words.size() > 2 && words[1] == "-u" ? 2 : 1);
  if (!is_python(words.front()) || !names_python_code({target, words.end()}))
    throw std::runtime_error("the command is neither `python SCRIPT.py` nor `python -m MODULE`");
  if (agent_.job.binding != wire::Binding::none)
    throw std::runtime_error("under --bind-to, libraries size their thread pools when they are imported");
  const std::filesystem::path python = find_program(words.front(), command.environment, command.directory);
  wrapper_ = try_read_file(command.directory / python, kMaxWrapperBytes).value_or("");
  if (!wrapper_.starts_with("#!")) wrapper_.clear();
  const std::string program = agent_.directories.temporary() + "/hvd_standby.py";
  if (const int error = replace_file(program, standby_program()); error != 0)
    throw std::runtime_error(program + ": " + error_text(error));
  words.insert(target, program);

  auto [own_end, other_end] = socket_pair();
  // Python notes at its start whether its streams can seek, and the ranks' cannot.
  Pipe output;
  process_.emplace(agent_.reaper,
                   SpawnRequest{.command = words,
                                .environment = command.environment,
                                .directory = command.directory,
                                .input = other_end.get(),
                                .output = output.write.get(),
                                .errors = output.write.get(),
                                .parent_death_signal = SIGKILL,
                                .limits = agent_.job.process_limits},
                   [this](ExitStatus status) {
                     answers_.value().drain();
                     if (is_ready_ || has_given_up_ || has_ended_) return stop();
                     give_up("its Python " + status.describe());
                   });
  spared_session() = process_->pid();
  line_.clear();
  socket_ = duplicate(own_end.get());
  output_.emplace(
      agent_.loop, std::move(output.read), [](std::string_view) {}, [] {});
  const auto on_bytes = [this](std::string_view bytes) {
    line_ += bytes;
    if (line_.ends_with('\n')) on_line(std::exchange(line_, {}));
  };
  answers_.emplace(agent_.loop, std::move(own_end), on_bytes, [] {});
}

void Standby::on_line(const std::string& line) {
  if (line != "\n") return give_up(line);
  is_ready_ = !has_ended_;
  agent_.send(wire::StandbyReport{Outcome::ready});
}

void Standby::give_up(const std::string& reason) {
  has_given_up_ = true;
  agent_.send(wire::StandbyReport{Outcome::cold, std::string(trim(reason))});
  stop();
}

void Standby::end() {
  has_ended_ = true;
  stop();
}

void Standby::stop() {
  if (process_ && process_->running()) ::kill(-process_->pid(), SIGKILL);
  spared_session() = 0;
  is_ready_ = false;
}

std::optional<pid_t> Standby::fork(const SpawnRequest& request) try {
  if (!is_ready_) return std::nullopt;
  const pid_t pid = ask_for_rank(request);
  agent_.send(wire::StandbyReport{Outcome::used});
  return pid;
} catch (const std::runtime_error& error) {
  give_up(error.what());
  return std::nullopt;
}

pid_t Standby::ask_for_rank(const SpawnRequest& request) const {
  std::string variables;
  for (const auto& [name, value] : request.environment) {
    if (lookup(command_.value().environment, name) == value) continue;
    if (wrapper_.find(name) != std::string::npos)
      throw std::runtime_error(
          fmt::format("{} uses {}, which differs from rank to rank", request.command.front(), name));
    variables += fmt::format("{}={}{}", name, value, '\0');
  }
  auto [own_end, other_end] = socket_pair();
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    ::setsockopt(own_end.get(), SOL_SOCKET, option, &kForkTimeout, sizeof kForkTimeout);
  const UniqueFd null_device(::open("/dev/null", O_RDWR | O_CLOEXEC));
  const std::array streams = {request.input >= 0 ? request.input : null_device.get(), request.output, request.errors,
                              other_end.get()};
  if (!send_with_descriptors(socket_.get(), "r", streams)) throw std::runtime_error("its Python has ended");
  other_end.reset();
  const std::string message = fmt::format("{}\n{}", variables.size(), variables);
  ::send(own_end.get(), message.data(), message.size(), MSG_NOSIGNAL);
  std::string answer(1024, '\0');
  ssize_t count = 0;
  do {
    count = ::recv(own_end.get(), answer.data(), answer.size(), 0);
  } while (count < 0 && errno == EINTR);
  answer.resize(std::max<ssize_t>(count, 0));
  const std::optional<pid_t> pid = parse_number<pid_t>(trim(answer));
  if (!pid) throw std::runtime_error(answer.empty() ? "its Python does not answer" : answer);
  ::send(own_end.get(), "g", 1, MSG_NOSIGNAL);
  return *pid;
}

}  // namespace hvdrun
