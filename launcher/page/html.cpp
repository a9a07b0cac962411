#include "launcher/page/html.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/text.hpp"

namespace hvdrun {
namespace {

/// Of the sequence such as ESC [ 1 ; 31 m that the text begins with; 0 if there is none.
std::size_t control_sequence_length(std::string_view text) {
  const std::size_t end = text.starts_with("\x1b[") ? text.find_first_not_of("0123456789;?", 2) : text.size();
  return end < text.size() && text[end] >= 'A' && text[end] <= 'z' ? end + 1 : 0;
}

}  // namespace

std::string html_text(std::string_view text, std::size_t limit) {
  const std::string valid = valid_utf8(text.substr(0, limit));
  std::string html;
  for (std::string_view rest = valid; !rest.empty();) {
    const std::size_t skipped = rest.starts_with("\r\n") ? 1 : control_sequence_length(rest);
    const char letter = rest.front();
    rest.remove_prefix(std::max<std::size_t>(skipped, 1));
    if (skipped > 0) continue;
    if (letter == '<') {
      html += "&lt;";
    } else if (letter == '>') {
      html += "&gt;";
    } else if (letter == '&') {
      html += "&amp;";
    } else if (letter == '"') {
      html += "&quot;";
    } else {
      html += letter == '\n' || letter == '\r' ? "\n" : printable({&letter, 1});
    }
  }
  return text.size() > limit ? html + "..." : html;
}

std::string elapsed_text(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::clamp(std::round(seconds), 0.0, 1e12));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
  return fmt::format("{}d {:02}:{:02}:{:02}", whole / 86400, whole / 3600 % 24, whole / 60 % 60, whole % 60);
}

}  // namespace hvdrun
