#include "launcher/checkpoints/part_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <zlib.h>

#include <system_error>

#include "common/files.hpp"
#include "worker_runtime/protocol/commits.hpp"

namespace hvdrun {

std::uint32_t checksum_of(std::string_view bytes, std::uint32_t before) {
  if (bytes.empty()) return before;
  return static_cast<std::uint32_t>(::crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string part_path(const std::string& checkpoint, int part) {
  return part == protocol::kSharedPart ? checkpoint + "/shared" : fmt::format("{}/rank-{}", checkpoint, part);
}

std::string read_file_at(const std::string& path, std::uint64_t offset, std::uint64_t limit) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string bytes(limit, '\0');
  const ssize_t count = file ? ::pread(file.get(), bytes.data(), limit, static_cast<off_t>(offset)) : -1;
  if (count < 0) throw_errno("cannot read " + path);
  bytes.resize(count);
  return bytes;
}

ChecksummedFile::ChecksummedFile(std::string path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (!file_) throw_errno("cannot create " + path_);
}

void ChecksummedFile::append(std::string_view bytes) {
  checksum_ = checksum_of(bytes, checksum_);
  if (const int error = write_all(file_.get(), bytes); error != 0)
    throw std::system_error(error, std::generic_category(), "cannot write " + path_);
}

std::uint32_t ChecksummedFile::finish() {
  if (::fsync(file_.get()) != 0 || ::close(file_.release()) != 0) throw_errno("cannot write " + path_);
  return checksum_;
}

}  // namespace hvdrun
