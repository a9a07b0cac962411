#include "launcher/history/pruning.hpp"

#include <algorithm>

#include "common/files.hpp"
#include "launcher/history/records.hpp"

namespace hvdrun {
namespace {

using FileAge = std::filesystem::file_time_type::duration;

/// Nothing if the file is missing.
std::optional<FileAge> age_of(const std::filesystem::path& file) {
  std::error_code missing;
  const std::filesystem::file_time_type time = std::filesystem::last_write_time(file, missing);
  return missing ? std::nullopt : std::optional(std::filesystem::file_time_type::clock::now() - time);
}

std::uintmax_t bytes_in(const std::filesystem::path& record) {
  std::uintmax_t bytes = 0;
  std::error_code problem;
  for (std::filesystem::directory_iterator entry(record, problem), end; entry != end; entry.increment(problem)) {
    const std::uintmax_t size = entry->file_size(problem);
    if (!problem) bytes += size;
  }
  return bytes;
}

bool may_be_running(const std::filesystem::path& record, FileAge age) {
  try {
    return Record::read(record).state == Record::State::running;
  } catch (const std::runtime_error&) {
    return age < kRecordLease;
  }
}

}  // namespace

void prune_records(const std::filesystem::path& place, const PruningRule& rule) {
  const std::filesystem::path stamp = place / "pruned";
  if (const auto age = age_of(stamp); age && std::chrono::abs(*age) < rule.interval) return;
  std::vector<std::pair<FileAge, std::filesystem::path>> ended;
  for (const std::filesystem::path& record : record_paths(place)) {
    const FileAge age = age_of(record / kSummaryFile).value_or(age_of(record).value_or(FileAge{}));
    if (is_own_directory(record) && !may_be_running(record, age)) ended.emplace_back(age, record);
  }
  std::ranges::sort(ended);
  std::size_t count = 0;
  std::uintmax_t bytes = 0;
  std::error_code ignored;
  for (const auto& [age, record] : ended) {
    ++count;
    bytes += bytes_in(record);
    if (age > rule.max_age || count > rule.max_records || bytes > rule.max_bytes)
      std::filesystem::remove_all(record, ignored);
  }
  replace_file(stamp, "");
}

}  // namespace hvdrun
