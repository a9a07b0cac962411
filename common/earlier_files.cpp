#include "common/earlier_files.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvd::common {
namespace {

namespace fs = std::filesystem;

std::uint64_t highest_number(const fs::path& file) {
  const std::string stem = file.filename().string() + ".";
  std::uint64_t highest = 0;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(file.parent_path(), unreadable)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(stem)) continue;
    highest = std::max<std::uint64_t>(highest, parse_number<std::uint32_t>(name.substr(stem.size())).value_or(0));
  }
  return highest;
}

/// Creates FILE.N empty, so that no other job can take that name.
std::string claim_name(const fs::path& file, std::uint64_t number) {
  while (true) {
    std::string name = fmt::format("{}.{}", file.string(), number);
    if (UniqueFd(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600))) return name;
    if (errno != EEXIST) throw_errno("cannot keep the earlier file as " + quote(name));
    ++number;
  }
}

void keep(const std::string& path, const fs::path& file, std::uint64_t number) {
  const std::string kept = claim_name(file, number);
  // A file that is mounted into a container cannot be renamed.
  if (!fs::is_symlink(path) && std::rename(file.c_str(), kept.c_str()) == 0) return;
  std::error_code problem;
  if (fs::copy_file(file, kept, fs::copy_options::overwrite_existing, problem)) fs::resize_file(file, 0, problem);
  if (!problem) return;
  ::unlink(kept.c_str());
  // Another job has just moved it.
  if (problem == std::errc::no_such_file_or_directory) return;
  throw std::system_error(problem, "cannot keep the earlier file as " + quote(kept));
}

}  // namespace

void keep_earlier_files(const std::vector<std::string>& paths) {
  std::vector<std::pair<std::string, fs::path>> with_content;
  std::uint64_t highest = 0;
  for (const std::string& path : paths) {
    std::error_code problem;
    const fs::path file = fs::canonical(path, problem);
    if (problem || !fs::is_regular_file(file, problem)) continue;
    highest = std::max(highest, highest_number(file));
    if (fs::file_size(file, problem) > 0 && !problem) with_content.emplace_back(path, file);
  }
  for (const auto& [path, file] : with_content) keep(path, file, highest + 1);
}

}  // namespace hvd::common
