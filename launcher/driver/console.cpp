#include "launcher/driver/console.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/exit_status.hpp"
#include "launcher/usage_error.hpp"

namespace hvdrun {
namespace {

constexpr std::array<const char*, 2> kStreamNames = {"stdout", "stderr"};

bool stdout_is_stderr() {
  struct stat out {};
  struct stat err {};
  return ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
         out.st_ino == err.st_ino;
}

/// As Horovod writes it: "Mon Jan  1 12:00:00 2024".
std::string local_time_text() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%a %b %e %H:%M:%S %Y", ::localtime_r(&now, &parts))};
}

}  // namespace

std::string own_lines(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  std::string lines;
  for (const std::string_view line : split(text, '\n')) lines += fmt::format("hvdrun: {}\n", line);
  return lines;
}

Console::Console(EventLoop& loop, OutputSettings settings, int ranks, std::function<void(Verdict)> on_failure)
    : settings_(std::move(settings)), on_failure_(std::move(on_failure)), mailbox_(loop) {
  standard_[0] = {std::make_shared<File>(File{"stdout", STDOUT_FILENO}), &out_writer_};
  standard_[1] = {std::make_shared<File>(File{"stderr", STDERR_FILENO}), &err_writer_};
  if (stdout_is_stderr()) {
    // Two threads on one file would tear each other's lines.
    standard_[1].writer = &out_writer_;
    standard_[1].lines = standard_[0].lines;
  }
  if (!settings_.folder.empty()) create_files(ranks);
}

void Console::create_files(int ranks) {
  const std::size_t width = std::to_string(ranks - 1).size();
  for (int rank = 0; rank < ranks; ++rank) {
    const std::string folder = fmt::format("{}/rank.{:0{}}", settings_.folder, rank, width);
    std::error_code problem;
    std::filesystem::create_directories(folder, problem);
    for (const char* stream : kStreamNames) {
      const std::string path = fmt::format("{}/{}", folder, stream);
      UniqueFd fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
      if (!fd) {
        throw UsageError(fmt::format("--output-filename: cannot create {}: {}", quote(path),
                                     problem ? problem.message() : error_text(errno)));
      }
      files_.push_back({std::make_shared<File>(File{quote(path), fd.get(), std::move(fd)}), &file_writer_});
    }
  }
}

void Console::empty_files() {
  for (const Destination& destination : files_) {
    // It fails only on a device or a pipe, which have nothing to empty.
    file_writer_.enqueue([file = destination.file] { std::ignore = ::ftruncate(file->fd, 0); });
  }
}

void Console::show(const wire::Output& output, Callback written) {
  const auto stream = static_cast<std::size_t>(output.stream);
  const int source = output.rank * 2 + static_cast<int>(stream);
  std::string label = settings_.timestamps ? local_time_text() : "";
  if (settings_.prefix) {
    label += fmt::format("[{}]<{}>:", output.rank, kStreamNames.at(stream));
  } else if (settings_.timestamps) {
    label += ' ';
  }
  const Receipt receipt = receipt_for(std::move(written));
  const auto show_on = [&](const Destination& destination) {
    write(destination, destination.lines->label(source, label, output.bytes), receipt);
  };
  if (settings_.shows(output.rank)) show_on(standard_.at(stream));
  if (!files_.empty()) show_on(files_.at(source));
}

void Console::say(std::string_view text, Callback written) {
  const Destination& errors = standard_[1];
  write(errors, text.empty() ? "" : errors.lines->fresh_line() + own_lines(text), receipt_for(std::move(written)));
}

void Console::print(std::string text) { write(standard_[0], std::move(text), nullptr); }

void Console::flush(Callback flushed) {
  const Receipt receipt = receipt_for(std::move(flushed));
  // Without a prefix the bytes are the program's own, and nothing is added to them.
  const auto finish = [&](const Destination& destination) {
    write(destination, settings_.prefix ? destination.lines->end_line() : "", receipt);
  };
  for (const Destination& destination : standard_) finish(destination);
  for (const Destination& destination : files_) finish(destination);
  file_writer_.enqueue([receipt] {});
}

Console::Receipt Console::receipt_for(Callback callback) const {
  return {nullptr, [home = mailbox_.sender(), callback = std::move(callback)](void*) { home.post(callback); }};
}

void Console::write(const Destination& destination, std::string bytes, const Receipt& receipt) {
  destination.writer->enqueue(
      [this, home = mailbox_.sender(), file = destination.file, bytes = std::move(bytes), receipt] {
        const int error = file->broken ? 0 : write_all(file->fd, bytes);
        if (error == 0) return;
        file->broken = true;
        home.post([this, file, error] { report_failure(file->name, error); });
      });
}

void Console::report_failure(const std::string& name, int error) {
  if (!on_failure_) return;
  const std::string why = error == EPIPE ? "its reader has closed the pipe" : error_text(error);
  std::exchange(on_failure_, {})({error == EPIPE ? exit_status::for_signal(SIGPIPE) : exit_status::kLaunchFailure,
                                  fmt::format("cannot write the job's output to {}: {}", name, why)});
}

}  // namespace hvdrun
