#include "launcher/history/records.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/history/job_id.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxSummaryBytes = std::size_t{64} << 20;

std::filesystem::path state_home(const Environment& variables) {
  // The XDG specification has a relative path ignored.
  if (const auto own = lookup(variables, "XDG_STATE_HOME"); own && own->starts_with('/')) return *own;
  const auto home = lookup(variables, "HOME");
  return std::filesystem::path(home ? *home : current_account().home) / ".local/state";
}

Summary read_summary(const std::filesystem::path& file) {
  try {
    return parse_summary(read_file(file, kMaxSummaryBytes));
  } catch (const std::system_error& error) {
    // On NFS, another machine has just replaced it.
    if (error.code().value() != ESTALE) throw;
    return parse_summary(read_file(file, kMaxSummaryBytes));
  }
}

}  // namespace

RecordPlaces::RecordPlaces(const Environment& variables)
    : state(state_home(variables) / "hvdrun"), spare(fmt::format("/tmp/hvdrun-state-{}", ::geteuid())) {}

bool is_own_directory(const std::filesystem::path& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid();
}

Record Record::read(const std::filesystem::path& path) {
  const std::filesystem::path file = path / kSummaryFile;
  Record record{path, read_summary(file), State::running, unix_seconds()};
  if (!record.summary.end) {
    struct stat status {};
    if (::stat(file.c_str(), &status) != 0) throw_errno(file);
    const double renewed =
        static_cast<double>(status.st_mtim.tv_sec) + static_cast<double>(status.st_mtim.tv_nsec) / 1e9;
    const ProcessIdentity& process = record.summary.process;
    if (process.is_here() ? process.is_alive() : record.until - renewed < kRecordLease.count()) return record;
    record.until = renewed;
    // It may have ended since the first look.
    record.summary = read_summary(file);
  }
  record.state = record.summary.end ? State::ended : State::lost;
  if (record.summary.end) record.until = record.summary.end->time;
  return record;
}

std::optional<int> Record::status() const {
  if (summary.end) return summary.end->status;
  return state == State::lost ? std::optional(exit_status::for_signal(SIGKILL)) : std::nullopt;
}

std::string Record::outcome() const {
  if (!summary.end) return state == State::lost ? "lost" : "running";
  if (summary.end->status == exit_status::kSuccess) return "succeeded";
  return summary.end->was_stopped ? "stopped" : "failed";
}

std::string Record::report() const {
  if (summary.end) return summary.end->report;
  if (state == State::running) return "";
  return fmt::format("its hvdrun on {} has gone without recording the end: it was killed, or that machine went down",
                     printable(summary.machine));
}

std::vector<std::filesystem::path> record_paths(const std::filesystem::path& place) {
  std::vector<std::filesystem::path> paths;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(place, ignored), end; entry != end; entry.increment(ignored)) {
    if (is_job_id(entry->path().filename().string())) paths.push_back(entry->path());
  }
  return paths;
}

std::vector<std::filesystem::path> record_paths(const RecordPlaces& places) {
  std::vector<std::filesystem::path> paths = record_paths(places.state);
  if (is_own_directory(places.spare)) std::ranges::move(record_paths(places.spare), std::back_inserter(paths));
  return paths;
}

std::vector<Record> read_records(const RecordPlaces& places, const std::function<void(const std::string&)>& warn) {
  std::vector<Record> records;
  for (const std::filesystem::path& path : record_paths(places)) {
    try {
      records.push_back(Record::read(path));
    } catch (const std::runtime_error& error) {
      // Without a summary, it is just being made or removed.
      const auto* failed_call = dynamic_cast<const std::system_error*>(&error);
      if (failed_call == nullptr || failed_call->code().value() != ENOENT)
        warn(fmt::format("cannot read the record {}: {}", quote(path.string()), printable(error.what(), 400)));
    }
  }
  std::ranges::sort(records, std::greater(), [](const Record& record) { return record.summary.started; });
  return records;
}

double unix_seconds() { return static_cast<double>(unix_microseconds()) / 1e6; }

}  // namespace hvdrun
