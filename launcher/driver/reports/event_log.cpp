#include "launcher/driver/reports/event_log.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "common/earlier_files.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/history/records.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {

namespace {

constexpr std::chrono::seconds kEventReaderTimeout{3};

/// A file that is hvdrun's stdout or stderr too is shared with those, and not opened again at another offset.
UniqueFd open_event_file(const std::string& path) {
  const UniqueFd named(::open(path.c_str(), O_PATH | O_CLOEXEC));
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO}) {
    if (path == "-" || is_same_file(named.get(), standard)) return duplicate(standard);
  }
  try {
    keep_earlier_files({path});
  } catch (const std::system_error& error) {
    throw UsageError(fmt::format("--events: {}", error.what()));
  }
  // Without O_NONBLOCK, a named pipe that nobody reads would hang the start.
  return UniqueFd(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0666));
}

}  // namespace

std::string event_line(const action::LogEvent& record) {
  Json line = {{"time", unix_seconds()}, {"event", record.event}};
  add_fields(line, record);
  return dump(line) + "\n";
}

EventLog::EventLog(EventLoop& loop, const std::string& path, std::function<void(std::string)> on_failure)
    : path_(path), on_failure_(std::move(on_failure)), mailbox_(loop), timeout_(loop) {
  if (path.empty()) return;
  file_ = std::make_shared<UniqueFd>(open_event_file(path));
  if (*file_) return;
  throw UsageError(fmt::format("--events: cannot write to {}: {}", quote(path),
                               errno == ENXIO ? "start the program that reads it first" : error_text(errno)));
}

void EventLog::write(const action::LogEvent& record) {
  if (!file_) return;
  writer_.enqueue([this, to_loop = mailbox_.sender(), file = file_, text = event_line(record)] {
    const int error = *file ? write_all(file->get(), text) : 0;
    if (error == 0) return;
    file->reset();
    to_loop.post([this, error] {
      on_failure_(fmt::format("cannot write the events to {}: {}", quote(path_), error_text(error)));
    });
  });
}

void EventLog::flush(Callback flushed) {
  if (!file_) return flushed();
  timeout_.after(kEventReaderTimeout, flushed);
  writer_.enqueue([to_loop = mailbox_.sender(), flushed = std::move(flushed)] { to_loop.post(flushed); });
}

}  // namespace hvdrun
