#pragma once

#include <string>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Why the link to an agent could not be opened, or has closed.
struct LinkFailure {
  std::string cause;
  bool is_transient = false;  ///< Worth a retry, as for a host that is still booting.
  std::string printed;        ///< What the login shell, the proxy or the agent printed.
  double silent_seconds = 0;  ///< If it was given up for not answering.
};

}  // namespace hvdrun
