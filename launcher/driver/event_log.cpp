#include "launcher/driver/event_log.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/driver/json_text.hpp"
#include "launcher/usage_error.hpp"

namespace hvdrun {

EventLog::EventLog(EventLoop& loop, const std::string& path, std::function<void(std::string)> on_failure)
    : path_(path), on_failure_(std::move(on_failure)), mailbox_(loop) {
  if (path.empty()) return;
  // Without O_NONBLOCK, a named pipe that nobody reads would hang the start.
  file_ = std::make_shared<UniqueFd>(
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0666));
  if (*file_) return;
  throw UsageError(fmt::format("--events: cannot write to {}: {}", quote(path),
                               errno == ENXIO ? "start the program that reads it first" : error_text(errno)));
}

void EventLog::write(const action::Record& record) {
  if (!file_) return;
  const auto now = std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch());
  Json line = {{"time", static_cast<double>(now.count()) / 1e6}, {"event", record.event}};
  for (const auto& field : record.fields) {
    std::visit([&](const auto& value) { line[field.first] = value; }, field.second);
  }
  writer_.enqueue([this, home = mailbox_.sender(), file = file_, text = dump(line) + "\n"] {
    const int error = *file ? write_all(file->get(), text) : 0;
    if (error == 0) return;
    file->reset();
    home.post([this, error] {
      on_failure_(fmt::format("cannot write the events to {}: {}", quote(path_), error_text(error)));
    });
  });
}

void EventLog::flush(Callback flushed) {
  if (!file_) return flushed();
  writer_.enqueue([home = mailbox_.sender(), flushed = std::move(flushed)] { home.post(flushed); });
}

}  // namespace hvdrun
