#include "launcher/driver/commands/screen.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "common/text.hpp"

namespace hvdrun {
namespace {

winsize screen_size() {
  winsize size{};
  const bool is_known = ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0;
  return is_known ? size : winsize{.ws_row = 40, .ws_col = 120};
}

/// Counts a character beyond the alphabets as two columns, which it may take.
std::string cut_to_width(std::string_view line, int columns) {
  std::string kept;
  for (const char letter : line) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x80 || byte >= 0xc0) columns -= byte >= 0xe0 ? 2 : 1;
    if (columns < 0) break;
    kept += letter == '\t' ? ' ' : letter;
  }
  return kept;
}

}  // namespace

int Screen::lines() { return screen_size().ws_row - 1; }

int Screen::columns() { return screen_size().ws_col - 1; }

std::string Screen::redraw(std::string_view view) {
  const bool is_first = !std::exchange(has_drawn_, true);
  if (::isatty(STDOUT_FILENO) == 0) return (is_first ? "" : "\n") + std::string(view);
  const int width = columns();
  std::vector<std::string_view> rows = split(view.substr(0, view.rfind('\n')), '\n');
  rows.resize(std::min<std::size_t>(rows.size(), lines()));
  // Scrolling keeps what the terminal has shown so far.
  std::string bytes = std::string(is_first ? lines() : 0, '\n') + "\x1b[H";
  for (const std::string_view row : rows) bytes += cut_to_width(row, width) + "\x1b[K\n";
  return bytes + "\x1b[J";
}

}  // namespace hvdrun
