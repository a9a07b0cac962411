#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "common/handles.hpp"

namespace hvd::common {

/// Throws std::system_error for errno.
[[noreturn]] void throw_errno(const std::string& what);
std::string error_text(int error_number);

/// Reads a file or pipe to its end. Throws std::system_error, with EFBIG past `limit` bytes.
std::string read_file(const std::string& path, std::size_t limit);
/// For files that may well be absent, such as those of /proc and /sys.
std::optional<std::string> try_read_file(const std::string& path, std::size_t limit = std::size_t{1} << 20);

/// Blocks until everything is written, also on a non-blocking descriptor. Returns 0 or an errno value.
int write_all(int fd, std::string_view bytes);

/// Writes a file so that a reader sees either all of it or the earlier one. Returns 0 or an errno value.
int replace_file(const std::string& path, std::string_view bytes, unsigned mode = 0600);

/// Both ends are close-on-exec.
struct Pipe {
  Pipe();
  UniqueFd read;
  UniqueFd write;
};

/// Of connected Unix stream sockets, which are close-on-exec.
std::array<UniqueFd, 2> socket_pair();
/// Close-on-exec. Throws std::system_error.
UniqueFd duplicate(int fd);
/// False if either is closed.
bool is_same_file(int one, int other);

void set_non_blocking(int fd);

}  // namespace hvd::common
