// An agent's first output is the line "HVD-AGENT-READY <protocol> <version>". Its form never changes, so that any
// two versions can tell that they differ. Whatever a login shell prints before it is skipped.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launcher/base/namespace.hpp"

namespace hvdrun::wire {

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

  /// The end of what came before the greeting.
  const std::string& noise() const { return noise_; }

 private:
  std::string noise_;
};

}  // namespace hvdrun::wire
