#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/handles.hpp"
#include "common/memory_file.hpp"
#include "worker_runtime/kernels/bytes.hpp"

namespace hvd::detail {

/// A file mapped into the memory of several processes, which only its owner's user can open.
class Segment : common::NonMovable {
 public:
  /// Makes a file of zeros, with its pages reserved, so that a full file system fails here and not as a later SIGBUS.
  /// Null if it cannot be made, or would take more than half of the free space.
  static std::unique_ptr<Segment> create(const std::string& directory, std::size_t bytes);
  /// Null if it cannot be opened.
  static std::unique_ptr<Segment> open(const std::string& path);
  ~Segment();

  const std::string& path() const { return path_; }
  Bytes bytes() const { return mapping_->bytes(); }
  /// Once all have opened it. The memory then goes with its last process.
  void unlink();

 private:
  Segment() = default;
  bool map(int fd);

  std::string path_;
  bool owns_file_ = false;
  std::optional<common::Mapping> mapping_;
};

}  // namespace hvd::detail
