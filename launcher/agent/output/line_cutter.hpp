#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// A longer line is passed on in pieces.
inline constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20;

/// Holds back the unfinished last line of a stream. Lines end at LF or CR.
class LineCutter {
 public:
  /// The bytes that are ready to be passed on.
  std::string feed(std::string_view bytes);
  /// What was held back.
  std::string flush() { return std::exchange(held_, {}); }

  bool holds_bytes() const { return !held_.empty(); }
  /// A CR at the very end is held too, in case it is the first half of a CRLF.
  bool holds_whole_line() const { return held_.ends_with('\r'); }

 private:
  std::string held_;
};

/// Remembers the end of a stream, for the report of a failure.
class StreamTail {
 public:
  static constexpr std::size_t kLines = 10;

  void feed(std::string_view bytes);
  /// The last lines that are not blank. Of a progress bar, only its last state.
  std::string last_lines() const;

 private:
  std::string bytes_;
};

}  // namespace hvdrun
