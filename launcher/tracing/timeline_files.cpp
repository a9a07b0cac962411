#include "launcher/tracing/timeline_files.hpp"

#include <fmt/core.h>

#include "common/earlier_files.hpp"
#include "common/text.hpp"
#include "launcher/os/system.hpp"
#include "worker_runtime/protocol/progress_page.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxPendingBytes = 1 << 20;

std::optional<std::filesystem::file_time_type> last_change(const std::string& path) {
  std::error_code missing;
  const auto time = std::filesystem::last_write_time(path, missing);
  return missing ? std::nullopt : std::optional(time);
}

}  // namespace

TimelineFiles::TimelineFiles(std::string path, const std::string& job_id)
    : first_path_(std::move(path)),
      opening_(ChromeTrace::opening(unix_microseconds(), job_id)),
      origin_(protocol::precise_instant()) {}

void TimelineFiles::note_first_file() { change_before_ = last_change(first_path_); }

void TimelineFiles::add(const action::LogEvent& record, std::int64_t instant) {
  if (!first_path_.empty()) write(first_path_, file_at(first_path_).trace.event_of(record, instant), false);
}

void TimelineFiles::add(const std::string& host, wire::TraceChunk chunk) {
  const SourceKey key(chunk.worker, chunk.session);
  std::vector<protocol::SpanName>& names = names_[key];
  names.insert(names.end(), chunk.new_names.begin(), chunk.new_names.end());
  const std::vector<protocol::Span> spans = std::exchange(chunk.spans, {});
  std::map<std::string, std::vector<protocol::Span>> by_path;
  for (const protocol::Span& span : spans) {
    if (span.name < names.size() && names[span.name].role == protocol::SpanRole::timeline_switch) {
      switches_[chunk.worker][span.begin] = names[span.name].text;
    } else {
      by_path[path_at(chunk.worker, span.begin)].push_back(span);
    }
  }
  const std::string& latest = path_at(chunk.worker, std::numeric_limits<std::int64_t>::max());
  by_path.try_emplace(latest);
  by_path.erase("");
  const std::vector<wire::Unfinished> unfinished = std::exchange(chunk.unfinished, {});
  for (auto& [path, own] : by_path) {
    File& file = file_at(path);
    chunk.new_names.assign(names.begin() + std::exchange(file.names_given[key], std::ssize(names)), names.end());
    chunk.spans = std::move(own);
    chunk.unfinished = path == latest ? unfinished : std::vector<wire::Unfinished>();
    // The hook is in Horovod's processes too.
    const bool opens = !chunk.is_from_hook || !chunk.spans.empty() || !chunk.unfinished.empty();
    write(path, file.trace.events_of(host, chunk), opens);
  }
  if (!chunk.is_last) return;
  names_.erase(key);
  if (!by_path.empty()) dropped_ += chunk.totals.dropped;
}

void TimelineFiles::finish() {
  for (auto& [path, file] : files_) {
    try {
      if (file.file && !file.is_broken) file.file->finish();
    } catch (const std::system_error& error) {
      report(path, error);
    }
  }
  const bool has_tried =
      std::ranges::any_of(files_, [](const auto& one) { return one.second.file || one.second.is_broken; });
  const auto change = last_change(first_path_);
  if (!first_path_.empty() && !has_tried && (!change || change == change_before_))
    problems_.emplace_back(
        "hvdrun wrote no timeline, since no rank recorded anything. Horovod writes its own, on the host of rank 0");
  if (dropped_ > 0) {
    problems_.push_back(
        fmt::format("the timeline lacks {}, which came faster than they could be written", counted(dropped_, "event")));
  }
}

const std::string& TimelineFiles::path_at(int worker, std::int64_t instant) const {
  const auto own = switches_.find(worker);
  if (own == switches_.end()) return first_path_;
  const auto later = own->second.upper_bound(instant);
  return later == own->second.begin() ? first_path_ : std::prev(later)->second;
}

TimelineFiles::File& TimelineFiles::file_at(const std::string& path) {
  return files_.try_emplace(path, File{ChromeTrace(origin_)}).first->second;
}

void TimelineFiles::write(const std::string& path, std::string_view events, bool opens) try {
  File& file = file_at(path);
  if (file.is_broken) return;
  if (file.file) return file.file->add(events);
  if (opens || file.pending.size() < kMaxPendingBytes) file.pending += events;
  if (!opens) return;
  keep_earlier_files({path});
  file.file.emplace(path, opening_).add(std::exchange(file.pending, {}));
} catch (const std::system_error& error) {
  report(path, error);
}

void TimelineFiles::report(const std::string& path, const std::system_error& error) {
  file_at(path).is_broken = true;
  problems_.push_back(fmt::format("--timeline-filename: cannot write to {}: {}. The job continues without it",
                                  quote(path), error.code().message()));
}

}  // namespace hvdrun
