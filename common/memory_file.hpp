// Memory without a name, which processes share by passing its descriptor, and which goes with the last of them.
#pragma once

#include <cstddef>
#include <span>

#include "common/handles.hpp"

namespace hvd::common {

/// Zeros that take no memory until they are touched. The file can grow but never shrink, so that one process cannot
/// make another's mapping fault. Throws std::system_error.
UniqueFd create_memory_file(const char* name, std::size_t bytes);

class Mapping : NonMovable {
 public:
  /// The start of the file, shared and writable. Throws std::system_error.
  Mapping(int fd, std::size_t bytes);
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }
  template <class Layout>
  Layout& as() const {
    return *reinterpret_cast<Layout*>(bytes_.data());
  }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace hvd::common
