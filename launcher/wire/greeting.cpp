#include "launcher/wire/greeting.hpp"

#include <fmt/core.h>

#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun::wire {
namespace {

constexpr std::string_view kMarker = "HVD-AGENT-READY ";
constexpr std::size_t kNoiseKept = 2048;

}  // namespace

std::string greeting_line() { return fmt::format("{}{} {}\n", kMarker, kProtocolVersion, version()); }

std::optional<Greeting> GreetingScanner::feed(std::string_view& bytes) {
  while (!bytes.empty()) {
    const std::size_t length = std::min(bytes.find('\n'), bytes.size() - 1) + 1;
    append_keeping_last(noise_, bytes.substr(0, length), kNoiseKept);
    bytes.remove_prefix(length);

    if (!noise_.ends_with('\n')) continue;
    if (const std::size_t setup = noise_.rfind(kSetupMarker); setup != std::string::npos) {
      setup_lines_.emplace_back(trim(std::string_view(noise_).substr(setup + kSetupMarker.size())));
      noise_.resize(setup);
      continue;
    }
    const std::size_t marker = noise_.rfind(kMarker);
    if (marker == std::string::npos) continue;
    const auto words = split_words(std::string_view(noise_).substr(marker + kMarker.size()));
    const auto protocol = words.size() >= 2 ? parse_number<int>(words[0]) : std::nullopt;
    if (!protocol) continue;
    Greeting greeting{*protocol, std::string(words[1])};
    noise_.resize(marker);
    return greeting;
  }
  return std::nullopt;
}

}  // namespace hvdrun::wire
