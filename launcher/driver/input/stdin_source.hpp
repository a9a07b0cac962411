#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// The driver's stdin, and a way to read it again: a file from where it began, anything else from a copy in a temporary
/// file without a name. The two reads block, may run on two threads, and throw std::runtime_error.
class StdinSource : NonMovable {
 public:
  static constexpr std::size_t kBlockBytes = 65536;
  static constexpr std::uint64_t kMaxCopyBytes = std::uint64_t{1} << 30;

  explicit StdinSource(bool keeps_copy);

  /// Empty at the end of the input. Never reads a terminal from the background.
  std::string read_next();
  /// A block of what read_next() has returned, from `offset` on and not past `end`.
  std::string read_again(std::uint64_t offset, std::uint64_t end);

 private:
  struct File {
    off_t start;
    timespec modified;
  };

  void add_to_copy(std::string_view block);

  std::optional<File> file_;
  bool keeps_copy_;
  std::mutex mutex_;  ///< For the members below.
  UniqueFd copy_;
  std::uint64_t copy_bytes_ = 0;
  std::string why_no_copy_;
};

}  // namespace hvdrun
