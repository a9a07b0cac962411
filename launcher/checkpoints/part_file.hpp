// The file that holds one part of a commit in a checkpoint. Everything here blocks, and throws std::system_error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// zlib's CRC-32, going on from that of the bytes before.
std::uint32_t checksum_of(std::string_view bytes, std::uint32_t before = 0);

std::string part_path(const std::string& checkpoint, int part);
/// At most `limit` bytes.
std::string read_file_at(const std::string& path, std::uint64_t offset, std::uint64_t limit);

class ChecksummedFile {
 public:
  /// It must be new.
  explicit ChecksummedFile(std::string path);

  void append(std::string_view bytes);
  /// Returns the checksum once the bytes are on the disk.
  std::uint32_t finish();

 private:
  std::string path_;
  UniqueFd file_;
  std::uint32_t checksum_ = 0;
};

}  // namespace hvdrun
