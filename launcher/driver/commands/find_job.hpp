// From a user's name for a job to its record and its process.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "launcher/driver/reports/job_socket.hpp"
#include "launcher/history/records.hpp"

namespace hvdrun {

/// There is no such job, or it cannot do what was asked.
struct JobUnavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// It has a record, or runs here, or both.
struct FoundJob {
  std::string name;
  std::optional<std::filesystem::path> record_path;
  std::optional<RunningJob> running;

  /// Throws JobUnavailable.
  Record record() const;
};

/// `name` is an id, the start of one, or the pid of a running hvdrun. Throws JobUnavailable.
FoundJob find_job(const std::string& name, const RecordPlaces& places);

/// The job of this name; or without one, all that run here. Throws JobUnavailable if that is none.
std::vector<RunningJob> choose_running_jobs(const std::string& name, const RecordPlaces& places);

/// "job X has ended with status 3", "job X runs on login2, ...".
std::string whereabouts(const Record& record);

}  // namespace hvdrun
