#include "launcher/driver/reports/timeline.hpp"

#include "common/earlier_files.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/tracing/timeline_files.hpp"
#include "worker_runtime/protocol/progress_page.hpp"

namespace hvdrun {
namespace {

constexpr std::chrono::seconds kTimelineWriterTimeout{5};

}  // namespace

Timeline::Timeline(EventLoop& loop, const TracingSettings& settings, const std::string& job_id,
                   std::function<void(std::string)> warn)
    : warn_(std::move(warn)),
      mailbox_(loop),
      timeout_(loop),
      is_in_use_(settings.wanted.timeline),
      files_(std::make_shared<TimelineFiles>(settings.timeline_file, job_id)) {
  // Before any rank starts, since rank 0's agent may see the same file, and would move it at the same time.
  try {
    keep_earlier_files({settings.timeline_file});
  } catch (const std::system_error& error) {
    throw UsageError(std::string("--timeline-filename: ") + error.what());
  }
  if (is_in_use_) enqueue(&TimelineFiles::note_first_file, [] {});
}

void Timeline::add(const action::LogEvent& record) {
  if (!is_in_use_) return;
  enqueue([record, now = protocol::precise_instant()](TimelineFiles& files) { files.add(record, now); }, [] {});
}

void Timeline::add(std::string host, wire::TraceChunk chunk, Callback written) {
  is_in_use_ = true;
  enqueue([host = std::move(host), own = std::make_shared<wire::TraceChunk>(std::move(chunk))](
              TimelineFiles& files) { files.add(host, std::move(*own)); },
          std::move(written));
}

void Timeline::finish(Callback finished) {
  if (!is_in_use_) return finished();
  finished_ = std::move(finished);
  wait_for_progress();
  enqueue(&TimelineFiles::finish, [this] {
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

void Timeline::enqueue(std::function<void(TimelineFiles&)> task, Callback then) {
  thread_.enqueue([this, to_loop = mailbox_.sender(), files = files_, task = std::move(task), then = std::move(then)] {
    task(*files);
    to_loop.post([this, then, problems = files->take_problems()] {
      for (const std::string& problem : problems) warn_(problem);
      if (timeout_.pending()) wait_for_progress();
      then();
    });
  });
}

}  // namespace hvdrun
