#include "common/files.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace hvd::common {
namespace {

/// Returns 0 or the error number.
int append_file(const std::string& path, std::size_t limit, std::string& content) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (!file) return errno;
  std::array<char, 16384> block;
  while (true) {
    const ssize_t count = ::read(file.get(), block.data(), block.size());
    if (count == 0) return 0;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return errno;
    content.append(block.data(), count);
    if (content.size() > limit) return EFBIG;
  }
}

}  // namespace

void throw_errno(const std::string& what) { throw std::system_error(errno, std::generic_category(), what); }

std::string error_text(int error_number) { return std::generic_category().message(error_number); }

std::string read_file(const std::string& path, std::size_t limit) {
  std::string content;
  if (const int error = append_file(path, limit, content))
    throw std::system_error(error, std::generic_category(), path);
  return content;
}

std::optional<std::string> try_read_file(const std::string& path, std::size_t limit) {
  std::string content;
  return append_file(path, limit, content) == 0 ? std::optional(std::move(content)) : std::nullopt;
}

int write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

int replace_file(const std::string& path, std::string_view bytes, unsigned mode) {
  std::string temporary = path + ".XXXXXX";
  UniqueFd file(::mkostemp(temporary.data(), O_CLOEXEC));
  if (!file) return errno;
  ::fchmod(file.get(), mode);
  int error = write_all(file.get(), bytes);
  if (error == 0 && (::close(file.release()) != 0 || ::rename(temporary.c_str(), path.c_str()) != 0)) error = errno;
  if (error != 0) ::unlink(temporary.c_str());
  return error;
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot create a pipe");
  read.reset(ends[0]);
  write.reset(ends[1]);
}

std::array<UniqueFd, 2> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("cannot create a socket");
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

UniqueFd duplicate(int fd) {
  UniqueFd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) throw_errno("cannot duplicate a descriptor");
  return copy;
}

bool is_same_file(int one, int other) {
  struct stat first {};
  struct stat second {};
  return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

void set_non_blocking(int fd) {
  if (::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_NONBLOCK) != 0) throw_errno("cannot set O_NONBLOCK");
}

}  // namespace hvd::common
