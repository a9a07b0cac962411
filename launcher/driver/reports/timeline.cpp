#include "launcher/driver/reports/timeline.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <system_error>

#include "common/earlier_files.hpp"
#include "common/text.hpp"
#include "launcher/os/system.hpp"
#include "launcher/tracing/chrome_trace.hpp"
#include "launcher/tracing/trace_file.hpp"
#include "worker_runtime/protocol/progress_page.hpp"

namespace hvdrun {
namespace {

constexpr std::chrono::seconds kTimelineWriterTimeout{5};
constexpr std::size_t kMaxPendingBytes = 1 << 20;

std::optional<std::filesystem::file_time_type> last_change(const std::string& path) {
  std::error_code missing;
  const auto time = std::filesystem::last_write_time(path, missing);
  return missing ? std::nullopt : std::optional(time);
}

}  // namespace

struct Timeline::Writer {
  void write(std::string_view events, bool opens) {
    if (file) return file->add(events);
    if (opens || pending.size() < kMaxPendingBytes) pending += events;
    if (!opens) return;
    keep_earlier_files({path});
    file.emplace(path, opening);
    file->add(pending);
    pending = {};
  }

  void finish() {
    if (file) file->finish();
    const auto change = last_change(path);
    if (!file && (!change || change == change_before)) {
      problem = "hvdrun wrote no timeline, since no rank used libhvd. Horovod writes its own, on the host of rank 0";
    }
    if (dropped > 0)
      problem =
          fmt::format("the timeline lacks {}, which came faster than they could be written", counted(dropped, "event"));
  }

  std::string path;
  std::optional<std::filesystem::file_time_type> change_before{};
  std::string opening = ChromeTrace::opening(unix_microseconds());
  ChromeTrace trace{protocol::precise_instant()};
  std::optional<TraceFile> file{};
  std::string pending{};
  std::uint64_t dropped = 0;
  bool is_broken = false;
  std::string problem{};
};

Timeline::Timeline(EventLoop& loop, const std::string& path, std::function<void(std::string)> warn)
    : warn_(std::move(warn)), mailbox_(loop), timeout_(loop) {
  if (path.empty()) return;
  writer_ = std::make_shared<Writer>(Writer{path});
  enqueue([](Writer& writer) { writer.change_before = last_change(writer.path); }, [] {});
}

void Timeline::add(const action::LogEvent& record) {
  if (!writer_) return;
  enqueue([record, now = protocol::precise_instant()](
              Writer& writer) { writer.write(writer.trace.event_of(record, now), false); },
          [] {});
}

void Timeline::add(std::string host, wire::TraceChunk chunk, Callback written) {
  if (!writer_) return;
  const auto write = [host = std::move(host),
                      own = std::make_shared<wire::TraceChunk>(std::move(chunk))](Writer& writer) {
    writer.write(writer.trace.events_of(host, *own), true);
    if (own->is_last) writer.dropped += own->totals.dropped;
  };
  enqueue(write, std::move(written));
}

void Timeline::finish(Callback finished) {
  if (!writer_) return finished();
  finished_ = std::move(finished);
  wait_for_progress();
  enqueue(&Writer::finish, [this] {
    if (!timeout_.pending()) return;
    timeout_.cancel();
    finished_();
  });
}

void Timeline::wait_for_progress() {
  timeout_.after(kTimelineWriterTimeout, [this] {
    warn_("the end of the timeline could not be written in time");
    finished_();
  });
}

void Timeline::enqueue(std::function<void(Writer&)> task, Callback then) {
  thread_.enqueue(
      [this, to_loop = mailbox_.sender(), writer = writer_, task = std::move(task), then = std::move(then)] {
        try {
          if (!writer->is_broken) task(*writer);
        } catch (const std::system_error& error) {
          writer->is_broken = true;
          writer->problem = fmt::format("--timeline-filename: cannot write to {}: {}. The job continues without it",
                                        quote(writer->path), error.code().message());
        }
        to_loop.post([this, then, problem = std::exchange(writer->problem, {})] {
          if (!problem.empty()) warn_(problem);
          if (timeout_.pending()) wait_for_progress();
          then();
        });
      });
}

}  // namespace hvdrun
