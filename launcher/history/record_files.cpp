#include "launcher/history/record_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "common/files.hpp"
#include "launcher/history/records.hpp"

namespace hvdrun {
namespace {

/// Holds the room for the job's end, in case the disk fills up.
constexpr const char* kReserveFile = "reserve";
constexpr std::size_t kReserveBytes = std::size_t{48} << 10;

void make_private_directories(const std::filesystem::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) == 0) return;
  const std::filesystem::path parent = path.parent_path();
  if (parent != path && !parent.empty()) make_private_directories(parent);
  // As under sudo with the caller's HOME, who could then not write there any more.
  if (::geteuid() == 0 && ::stat(parent.c_str(), &status) == 0 && status.st_uid != 0)
    throw std::runtime_error("it would be root's, in another user's directory");
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) throw std::runtime_error(error_text(errno));
}

}  // namespace

RecordFiles::RecordFiles(const std::filesystem::path& place, const std::string& id, const std::string& summary,
                         OutputLimits limits)
    : path_(place / id), output_(path_, limits) {
  make_private_directories(place);
  // A link will do only where no other user can have put it.
  const bool is_own = is_own_directory(place) || (place.parent_path() != "/tmp" && is_own_directory(place / "."));
  if (!is_own) throw std::runtime_error("it is not a directory of this user's");
  if (::mkdir(path_.c_str(), 0700) != 0) throw std::runtime_error(error_text(errno));
  int error = replace_file(path_ / kSummaryFile, summary);
  if (error == 0) error = append_lines(kReserveFile, std::string(kReserveBytes + summary.size(), '\n'));
  if (error == 0) return;
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
  throw std::runtime_error(error_text(error));
}

int RecordFiles::write(const RecordUpdate& update) {
  // The summary comes last: whoever reads there that the job has ended finds all its output.
  int error = std::max(output_.append(update.output), append_lines(kSamplesFile, update.samples));
  if (update.is_last) ::unlink((path_ / kReserveFile).c_str());
  error = std::max(error, append_lines(kEventsFile, update.events));
  if (!update.summary.empty()) unwritten_summary_ = update.summary;
  const std::filesystem::path summary = path_ / kSummaryFile;
  const int summary_error = unwritten_summary_.empty() ? 0 : replace_file(summary, unwritten_summary_);
  if (summary_error == 0) unwritten_summary_.clear();
  ::utimensat(AT_FDCWD, summary.c_str(), nullptr, 0);
  return std::max(error, summary_error);
}

int RecordFiles::append_lines(const char* name, const std::string& lines) const {
  if (lines.empty()) return 0;
  UniqueFd file(::open((path_ / name).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!file) return errno;
  const off_t size = ::lseek(file.get(), 0, SEEK_END);
  const int error = write_all(file.get(), lines);
  // Half a line would spoil the next one too.
  if (error != 0) return ::ftruncate(file.get(), size) == 0 ? error : errno;
  return ::close(file.release()) == 0 ? 0 : errno;
}

}  // namespace hvdrun
