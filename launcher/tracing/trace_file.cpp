#include "launcher/tracing/trace_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>
#include <tuple>

#include "common/files.hpp"

namespace hvdrun {
namespace {

constexpr std::string_view kClosing = "\n]\n";

void throw_if(int error) {
  if (error != 0) throw std::system_error(error, std::generic_category());
}

}  // namespace

// Without O_NONBLOCK, a named pipe that nobody reads would never open.
TraceFile::TraceFile(const std::string& path, std::string_view first_item)
    : file_(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC, 0666)) {
  struct stat status {};
  throw_if(file_ && ::fstat(file_.get(), &status) == 0 ? 0 : errno);
  can_seek_ = S_ISREG(status.st_mode);
  add(std::string("[\n").append(first_item));
}

void TraceFile::add(std::string_view items) {
  if (!can_seek_) return throw_if(write_all(file_.get(), items));
  const auto write_at_end = [this](std::string_view bytes) {
    return ::lseek(file_.get(), closing_offset_, SEEK_SET) < 0 ? errno : write_all(file_.get(), bytes);
  };
  buffer_.assign(items).append(kClosing);
  const int error = write_at_end(buffer_);
  if (error != 0) {
    write_at_end(kClosing);
    std::ignore = ::ftruncate(file_.get(), closing_offset_ + std::ssize(kClosing));
    throw_if(error);
  }
  closing_offset_ += std::ssize(items);
}

void TraceFile::finish() {
  if (!can_seek_) throw_if(write_all(file_.get(), kClosing));
}

}  // namespace hvdrun
