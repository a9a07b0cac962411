#include "launcher/history/figure_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "common/shell_words.hpp"
#include "common/text.hpp"

namespace hvdrun {

std::string time_span_text(double seconds) {
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", std::round(std::max(seconds, 0.0) * 1e6) / 1e3);
  if (seconds < 59.95) return fmt::format("{:.3g} s", std::round(seconds * 10) / 10);
  const auto whole = static_cast<std::int64_t>(std::fmin(std::round(seconds), 1e15));
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
  return fmt::format("{} d {} h", whole / 86400, whole / 3600 % 24);
}

std::string memory_text(double bytes) {
  const double mebibytes = bytes / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.0f} MiB", mebibytes) : fmt::format("{:.1f} GiB", mebibytes / 1024);
}

std::string clock_text(double time, const char* format) {
  const auto whole = static_cast<std::time_t>(time);
  std::tm parts{};
  ::localtime_r(&whole, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, &parts)};
}

std::string command_text(const std::vector<std::string>& command, std::size_t limit) {
  std::vector<std::string> words;
  words.reserve(command.size());
  for (const std::string& word : command) words.push_back(shell_word(word));
  return printable(join(words, " "), limit);
}

}  // namespace hvdrun
