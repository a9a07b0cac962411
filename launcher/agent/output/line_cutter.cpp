#include "launcher/agent/output/line_cutter.hpp"

#include <algorithm>
#include <vector>

#include "common/text.hpp"

namespace hvdrun {

std::string LineCutter::feed(std::string_view bytes) {
  if (bytes.empty()) return "";
  const std::size_t line_end = bytes.substr(0, bytes.size() - (bytes.back() == '\r' ? 1 : 0)).find_last_of("\r\n");
  if (line_end != std::string_view::npos) {
    return std::exchange(held_, std::string(bytes.substr(line_end + 1))).append(bytes.substr(0, line_end + 1));
  }
  if (holds_whole_line()) return std::exchange(held_, std::string(bytes));
  held_ += bytes;
  return held_.size() > kMaxLineBytes ? flush() : "";
}

void StreamTail::feed(std::string_view bytes) {
  constexpr std::size_t kBytesKept = 8192;
  append_keeping_last(bytes_, bytes, kBytesKept);
}

std::string StreamTail::last_lines() const {
  std::vector<std::string> lines;
  for (std::string_view line : split(bytes_, '\n')) {
    line = line.substr(0, line.find_last_not_of('\r') + 1);
    line.remove_prefix(line.rfind('\r') + 1);
    if (!trim(line).empty()) lines.emplace_back(line);
  }
  return join(std::span(lines).last(std::min(lines.size(), kLines)), "\n");
}

}  // namespace hvdrun
