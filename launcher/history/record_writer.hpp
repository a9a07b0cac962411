#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/handles.hpp"
#include "launcher/history/output_log.hpp"
#include "launcher/history/records.hpp"
#include "launcher/hosts/placement.hpp"

namespace hvdrun {

/// Keeps a job's record, from a thread of its own, and prunes the old ones. A file system that is full, read-only or
/// hanging costs the record, and never the job. The thread is not waited for.
class RecordWriter : NonMovable {
 public:
  /// `warn` is called on that thread, and at most twice.
  RecordWriter(const RecordPlaces& places, const Summary& summary, std::function<void(std::string)> warn);
  ~RecordWriter();

  void set_summary(const Summary& summary);
  /// These two take whole lines.
  void add_events(std::string_view lines);
  void add_samples(std::string_view lines);
  /// For any thread, also after the writer has gone. In a detached job, it blocks while the disk is behind.
  OutputLogReader::Sink output_sink() const;

  /// Calls back on the writer's thread once all so far is written or given up; perhaps never.
  void flush(std::function<void()> flushed);

 private:
  class Queue;
  std::shared_ptr<Queue> queue_;
};

/// How long to wait for flush().
inline constexpr std::chrono::seconds kRecordTimeout{3};

/// Of a job that this process starts now.
Summary begin_summary(std::string id, std::vector<std::string> command, std::string directory,
                      const Placement& placement);

}  // namespace hvdrun
