// Finding and reading the records of jobs. Each is a directory that is named by its job's id:
//
//   job.json       the Summary, replaced whole
//   events.jsonl   the events, and hvdrun's messages
//   samples.jsonl  step times, memory and GPU use; see sample_rows.hpp
//   output.N       see output_log.hpp
//
// Only the job's hvdrun writes to it, and nothing is locked, so a home can be shared between machines.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "launcher/history/summary.hpp"

namespace hvdrun {

inline constexpr const char* kSummaryFile = "job.json";
inline constexpr const char* kEventsFile = "events.jsonl";
inline constexpr const char* kSamplesFile = "samples.jsonl";

/// A running job renews the time of its summary this often. That is all that other machines can see of its hvdrun.
inline constexpr std::chrono::seconds kRecordRenewal{30};
inline constexpr std::chrono::seconds kRecordLease = 10 * kRecordRenewal;

/// The directories that hold records.
struct RecordPlaces {
  explicit RecordPlaces(const Environment& variables);

  std::filesystem::path state;  ///< In the user's state directory.
  std::filesystem::path spare;  ///< On this machine, for a detached job that cannot write to the other.
};

/// It is no link, and belongs to this user.
bool is_own_directory(const std::filesystem::path& path);

struct Record {
  enum class State : std::uint8_t {
    running,
    ended,
    lost,  ///< Its hvdrun has gone without recording the end.
  };

  /// Throws std::runtime_error; std::system_error if the summary cannot be read.
  static Record read(const std::filesystem::path& path);

  /// The exit status. A lost job has that of SIGKILL, and a running one none.
  std::optional<int> status() const;
  /// "running", "succeeded", "stopped", "failed" or "lost".
  std::string outcome() const;
  /// A sentence or a few lines on how it has ended; empty if it runs, or if all went well.
  std::string report() const;
  double seconds() const { return std::max(until - summary.started, 0.0); }

  std::filesystem::path path;
  Summary summary;
  State state = State::running;
  double until = 0;  ///< Its end, its last sign of life, or now.
};

/// Entries that are not named as ids are left out. Throws nothing.
std::vector<std::filesystem::path> record_paths(const std::filesystem::path& place);
std::vector<std::filesystem::path> record_paths(const RecordPlaces& places);

/// Newest first. `warn` is told of those that cannot be read.
std::vector<Record> read_records(const RecordPlaces& places, const std::function<void(const std::string&)>& warn);

double unix_seconds();

}  // namespace hvdrun
