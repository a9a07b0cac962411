#include "launcher/driver/commands/find_job.hpp"

#include <fmt/core.h>

#include <map>

#include "common/text.hpp"

namespace hvdrun {
namespace {

/// A shorter start of an id could well be a slip.
constexpr std::size_t kShortestIdPrefix = 3;

[[noreturn]] void refuse_unknown_job(const std::string& name, const std::vector<RunningJob>& running) {
  std::vector<std::string> names;
  names.reserve(running.size());
  for (const RunningJob& job : running) names.push_back(job.name());
  throw JobUnavailable(fmt::format(
      "there is no job {}; {}hvdrun --history lists all", quote(name),
      names.empty() ? "" : fmt::format("this user's jobs on this machine are {}, and ", join(names, ", "))));
}

}  // namespace

Record FoundJob::record() const {
  if (!record_path) throw JobUnavailable(fmt::format("job {} runs, but has no record in this state directory", name));
  try {
    return Record::read(*record_path);
  } catch (const std::runtime_error& error) {
    throw JobUnavailable(
        fmt::format("cannot read the record {}: {}", quote(record_path->string()), printable(error.what(), 400)));
  }
}

FoundJob find_job(const std::string& name, const RecordPlaces& places) {
  const std::vector<RunningJob> running = find_running_jobs();
  const auto is_meant = [&](const std::string& id) { return name.size() >= kShortestIdPrefix && id.starts_with(name); };
  std::map<std::string, FoundJob> found;
  for (const RunningJob& job : running) {
    if (is_meant(job.id) || std::to_string(job.pid) == name) found[job.name()] = {job.name(), std::nullopt, job};
  }
  for (const std::filesystem::path& path : record_paths(places)) {
    const std::string id = path.filename();
    if (is_meant(id) || found.contains(id)) found.try_emplace(id, FoundJob{id}).first->second.record_path = path;
  }
  if (found.empty()) refuse_unknown_job(name, running);
  if (found.size() == 1) return found.begin()->second;
  std::vector<std::string> ids;
  ids.reserve(found.size());
  for (const auto& [id, job] : found) ids.push_back(id);
  throw JobUnavailable(fmt::format("{} could be any of {}", quote(name), join(ids, ", ")));
}

std::vector<RunningJob> choose_running_jobs(const std::string& name, const RecordPlaces& places) {
  if (name.empty()) {
    std::vector<RunningJob> all = find_running_jobs();
    if (all.empty()) throw JobUnavailable("no job of this user's is running on this machine");
    return all;
  }
  const FoundJob job = find_job(name, places);
  if (!job.running) throw JobUnavailable(whereabouts(job.record()));
  return {*job.running};
}

std::string whereabouts(const Record& record) {
  const Summary& job = record.summary;
  const std::string id = record.path.filename();
  if (record.state == Record::State::lost) return fmt::format("job {} is lost: {}", id, record.report());
  if (job.end) return fmt::format("job {} has ended with status {}", id, job.end->status);
  if (!job.process.is_here())
    return fmt::format("job {} runs on {}; use this command there", id, printable(job.machine));
  if (!job.launcher.empty())
    return fmt::format("job {} is run by {}, so hvdrun sees no ranks", id, printable(job.launcher));
  return fmt::format("job {} does not answer; it may be just ending", id);
}

}  // namespace hvdrun
