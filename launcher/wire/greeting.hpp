// An agent's first output is the line "HVD-AGENT-READY <protocol> <version>". Its form never changes, so that any
// two versions can tell that they differ. Whatever a login shell prints before it is skipped.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun::wire {

/// Before the greeting, the shell that looks for an agent begins its lines for the driver with this word.
inline constexpr std::string_view kSetupMarker = "HVD-AGENT-SETUP";

struct Greeting {
  int protocol = 0;
  std::string version;
};

/// This build's greeting.
std::string greeting_line();

class GreetingScanner {
 public:
  /// Consumes `bytes` up to the end of the greeting, or all of them if it has not come yet.
  std::optional<Greeting> feed(std::string_view& bytes);

  /// The shell's lines since the last call, without the marker.
  std::vector<std::string> take_setup_lines() { return std::exchange(setup_lines_, {}); }
  /// The end of what else came before the greeting.
  const std::string& noise() const { return noise_; }

 private:
  std::string noise_;
  std::vector<std::string> setup_lines_;
};

}  // namespace hvdrun::wire
