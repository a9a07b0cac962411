#include "worker_runtime/backends/shared_memory/segment.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <system_error>
#include <utility>

#include <cstdlib>

namespace hvd::detail {

std::unique_ptr<Segment> Segment::create(const std::string& directory, std::size_t bytes) {
  struct statvfs space {};
  if (::statvfs(directory.c_str(), &space) != 0) return nullptr;
  // A tmpfs without a size limit reports no blocks at all.
  if (space.f_blocks > 0 && bytes > space.f_bavail * space.f_frsize / 2) return nullptr;
  std::unique_ptr<Segment> segment(new Segment);
  segment->path_ = directory + "/hvd-XXXXXX";
  const common::UniqueFd file(::mkostemp(segment->path_.data(), O_CLOEXEC));
  segment->owns_file_ = static_cast<bool>(file);
  if (!file || ::posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)) != 0 || !segment->map(file.get()))
    return nullptr;
  return segment;
}

std::unique_ptr<Segment> Segment::open(const std::string& path) {
  std::unique_ptr<Segment> segment(new Segment);
  segment->path_ = path;
  const common::UniqueFd file(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  return file && segment->map(file.get()) ? std::move(segment) : nullptr;
}

Segment::~Segment() { unlink(); }

void Segment::unlink() {
  if (owns_file_) {
    owns_file_ = false;
    ::unlink(path_.c_str());
  }
}

bool Segment::map(int fd) try {
  struct stat status {};
  if (::fstat(fd, &status) != 0) return false;
  mapping_.emplace(fd, status.st_size);
  return true;
} catch (const std::system_error&) {
  return false;
}

}  // namespace hvd::detail
