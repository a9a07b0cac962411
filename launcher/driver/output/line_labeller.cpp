#include "launcher/driver/output/line_labeller.hpp"

#include <algorithm>

namespace hvdrun {

std::string LineLabeller::label(int source, std::string_view label, std::string_view bytes) {
  if (bytes.empty()) return "";
  bool continues = unfinished_ == source || (after_return_ == source && bytes.front() == '\n');
  std::string text = continues ? "" : end_line();
  unfinished_ = bytes.back() != '\n' && bytes.back() != '\r' ? std::optional(source) : std::nullopt;
  after_return_ = bytes.back() == '\r' ? std::optional(source) : std::nullopt;
  if (label.empty()) return text.append(bytes);

  text.reserve(bytes.size() + bytes.size() / 2);
  std::size_t next_feed = bytes.find('\n');
  std::size_t next_return = bytes.find('\r');
  for (std::size_t start = 0; start < bytes.size();) {
    if (next_feed < start) next_feed = bytes.find('\n', start);
    if (next_return < start) next_return = bytes.find('\r', start);
    const bool lone_return = next_return < next_feed && next_return + 1 != next_feed;
    const std::size_t last = std::min(lone_return ? next_return : next_feed, bytes.size() - 1);
    if (!continues) text += label;
    continues = false;
    text += bytes.substr(start, last + 1 - start);
    start = last + 1;
  }
  return text;
}

std::string LineLabeller::end_line() {
  if (!unfinished_) return "";
  unfinished_.reset();
  return "\n";
}

std::string LineLabeller::fresh_line() {
  if (!after_return_) return end_line();
  after_return_.reset();
  return "\n";
}

}  // namespace hvdrun
