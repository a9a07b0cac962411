#include "launcher/driver/output/console.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/driver/output/earlier_logs.hpp"
#include "launcher/os/resource_limits.hpp"

namespace hvdrun {
namespace {

constexpr std::array<const char*, 2> kStreamNames = {"stdout", "stderr"};

JobOutcome write_failure(const std::string& name, int error) {
  const std::string why = error == EPIPE ? "its reader has closed the pipe" : error_text(error);
  return {error == EPIPE ? exit_status::for_signal(SIGPIPE) : exit_status::kLaunchFailure,
          fmt::format("cannot write the job's output to {}: {}", name, why)};
}

/// As Horovod writes it: "Mon Jan  1 12:00:00 2024".
std::string local_time_text() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%a %b %e %H:%M:%S %Y", ::localtime_r(&now, &parts))};
}

}  // namespace

std::string log_lines(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  std::string lines;
  for (const std::string_view line : split(text, '\n')) lines += fmt::format("hvdrun: {}\n", line);
  return lines;
}

Console::Console(EventLoop& loop, OutputSettings settings, int ranks, std::function<void(JobOutcome)> on_failure)
    : settings_(std::move(settings)),
      on_failure_(std::move(on_failure)),
      mailbox_(loop),
      rank_digits_(std::to_string(std::max(ranks - 1, 0)).size()) {
  standard_[0] = {std::make_shared<File>(File{"stdout", STDOUT_FILENO}), &out_writer_};
  standard_[1] = {std::make_shared<File>(File{"stderr", STDERR_FILENO}), &err_writer_};
  messages_ = standard_[1];
  if (settings_.is_detached) {
    // One thread keeps the two streams in order.
    standard_[0].file->fd = -1;
    standard_[1] = {std::make_shared<File>(File{"stderr"}), &out_writer_, messages_.lines};
    messages_.writer = &out_writer_;
  } else if (is_same_file(STDOUT_FILENO, STDERR_FILENO)) {
    // Two threads on one file would tear each other's lines.
    standard_[1].writer = &out_writer_;
    standard_[1].lines = standard_[0].lines;
    messages_ = standard_[1];
  }
  for (int rank = 0; rank < ranks && !settings_.directory.empty(); ++rank) add_files(rank);
  for (const Destination& destination : files_) {
    File& file = *destination.file;
    if (const std::string problem = open(file); !problem.empty()) throw UsageError(problem);
    // An earlier job's file is about to be renamed. A pipe stays open, or its reader would see its end.
    if (std::filesystem::is_regular_file(file.path)) file.owner.reset();
  }
}

void Console::copy_to(const Sink& sink) {
  if (!sink) return;
  standard_[0].file->copy = [sink](std::string_view text) { sink(wire::Stream::out, text); };
  standard_[1].file->copy = [sink](std::string_view text) { sink(wire::Stream::err, text); };
  messages_.file->copy = standard_[1].file->copy;
}

void Console::add_files(int rank) {
  for (const char* stream : kStreamNames) {
    const std::string path = fmt::format("{}/rank.{:0{}}/{}", settings_.directory, rank, rank_digits_, stream);
    files_.push_back({std::make_shared<File>(File{quote(path), -1, path}), &file_writer_});
  }
}

std::string Console::open(File& file) {
  if (file.owner) return "";
  std::error_code problem;
  std::filesystem::create_directories(std::filesystem::path(file.path).parent_path(), problem);
  file.owner.reset(::open(file.path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  file.fd = file.owner.get();
  if (file.owner) return "";
  return fmt::format("--output-filename: cannot create {}: {}", file.name,
                     problem ? problem.message() : error_text(errno));
}

void Console::begin_ranks(int ranks) {
  if (settings_.directory.empty()) return;
  if (files_.empty()) rank_digits_ = std::to_string(ranks - 1).size();
  for (auto rank = static_cast<int>(files_.size() / 2); rank < ranks; ++rank) add_files(rank);
  std::vector<std::shared_ptr<File>> files;
  const bool is_first = files_begun_ == 0;
  for (; files_begun_ < 2 * static_cast<std::size_t>(ranks); ++files_begun_) files.push_back(files_[files_begun_].file);
  file_writer_.enqueue([this, to_loop = mailbox_.sender(), files, is_first, directory = settings_.directory] {
    std::string problem;
    try {
      if (is_first) keep_earlier_logs(directory);
    } catch (const std::system_error& error) {
      problem = fmt::format("--output-filename: {}", error.what());
    }
    for (const std::shared_ptr<File>& file : files) {
      if (problem.empty()) problem = open(*file);
      file->broken = !problem.empty();
    }
    if (!problem.empty())
      to_loop.post([this, problem] { report_failure({exit_status::kLaunchFailure, with_descriptor_limit(problem)}); });
  });
}

void Console::show(wire::Output output, Callback written) {
  const auto stream = static_cast<std::size_t>(output.stream);
  const int source = output.rank * 2 + static_cast<int>(stream);
  std::string label = settings_.timestamps ? local_time_text() : "";
  if (settings_.prefix) {
    label += fmt::format("[{}]<{}>:", output.rank, kStreamNames.at(stream));
  } else if (settings_.timestamps) {
    label += ' ';
  }
  const Completion completion = on_completion(std::move(written));
  const auto labelled = [source, label, bytes = std::make_shared<const std::string>(std::move(output.bytes))](
                            LineLabeller& lines) { return lines.label(source, label, *bytes); };
  if (settings_.shows(output.rank)) write(standard_.at(stream), labelled, completion);
  if (!files_.empty()) write(files_.at(source), labelled, completion);
}

void Console::log(std::string_view text, Callback written) {
  const auto compose = [text = std::string(text)](LineLabeller& lines) {
    return text.empty() ? "" : lines.fresh_line() + log_lines(text);
  };
  write(messages_, compose, on_completion(std::move(written)));
}

void Console::print(std::string text) {
  write(
      standard_[0], [text = std::move(text)](LineLabeller& /*lines*/) { return text; }, nullptr);
}

void Console::flush(Callback flushed) {
  const Completion completion = on_completion(std::move(flushed));
  // Without a prefix the bytes are the program's own, and nothing is added to them.
  const auto ending = [prefix = settings_.prefix](LineLabeller& lines) { return prefix ? lines.end_line() : ""; };
  for (const Destination& destination : standard_) write(destination, ending, completion);
  for (const Destination& destination : files_) write(destination, ending, completion);
  file_writer_.enqueue([completion] {});
}

Console::Completion Console::on_completion(Callback callback) const {
  return {nullptr, [to_loop = mailbox_.sender(), callback = std::move(callback)](void*) { to_loop.post(callback); }};
}

void Console::write(const Destination& destination, std::function<std::string(LineLabeller&)> compose,
                    const Completion& completion) {
  destination.writer->enqueue([this, to_loop = mailbox_.sender(), file = destination.file, lines = destination.lines,
                               compose = std::move(compose), completion] {
    const std::string text = compose(*lines);
    if (file->copy) file->copy(text);
    const int error = file->broken || file->fd < 0 ? 0 : write_all(file->fd, text);
    if (error == 0) return;
    file->broken = true;
    to_loop.post([this, file, error] { report_failure(write_failure(file->name, error)); });
  });
}

void Console::report_failure(JobOutcome outcome) {
  const auto callback = std::exchange(on_failure_, {});
  if (callback) callback(std::move(outcome));
}

}  // namespace hvdrun
