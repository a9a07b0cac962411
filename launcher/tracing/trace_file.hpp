#pragma once

#include <string>
#include <string_view>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// A JSON array in a file, which is closed after each addition, even one that fails. A pipe only gets its bracket at
/// the end. All calls block, and throw std::system_error.
class TraceFile {
 public:
  TraceFile(const std::string& path, std::string_view first_item);

  /// Each item has its comma in front.
  void add(std::string_view items);
  void finish();

 private:
  UniqueFd file_;
  std::string buffer_;
  bool can_seek_ = false;
  off_t closing_offset_ = 0;
};

}  // namespace hvdrun
