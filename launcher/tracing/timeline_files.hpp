#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "launcher/tracing/chrome_trace.hpp"
#include "launcher/tracing/trace_file.hpp"

namespace hvdrun {

/// Writes each worker's records to the file of --timeline-filename, or to the one that the worker has switched to. A
/// file is not opened until a rank has recorded something for it, since Horovod writes a timeline of its own there.
/// All calls but the constructor block.
class TimelineFiles {
 public:
  /// With an empty path, a worker has no file until it names one.
  TimelineFiles(std::string path, const std::string& job_id);

  /// Before the job starts, so that finish() can tell whether another program has written it.
  void note_first_file();
  void add(const action::LogEvent& record, std::int64_t instant);
  void add(const std::string& host, wire::TraceChunk chunk);
  void finish();

  /// What the user should be warned of.
  std::vector<std::string> take_problems() { return std::exchange(problems_, {}); }

 private:
  using SourceKey = std::pair<int, int>;
  struct File {
    ChromeTrace trace;
    std::map<SourceKey, std::ptrdiff_t> names_given{};
    std::optional<TraceFile> file{};
    std::string pending{};
    bool is_broken = false;
  };

  const std::string& path_at(int worker, std::int64_t instant) const;
  File& file_at(const std::string& path);
  void write(const std::string& path, std::string_view events, bool opens);
  void report(const std::string& path, const std::system_error& error);

  std::string first_path_;
  std::optional<std::filesystem::file_time_type> change_before_;
  std::string opening_;
  std::int64_t origin_;
  std::map<std::string, File> files_;
  std::map<SourceKey, std::vector<protocol::SpanName>> names_;
  std::map<int, std::map<std::int64_t, std::string>> switches_;  ///< By worker and instant.
  std::uint64_t dropped_ = 0;
  std::vector<std::string> problems_;
};

}  // namespace hvdrun
