// Name resolution and connections for a login's own thread. They block.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

struct Resolution {
  std::vector<std::string> addresses;  ///< Numeric.
  std::string error;
};

/// `family` is a value of AddressFamily.
Resolution resolve(const std::string& name, const std::string& family);
/// A numeric address in its usual form; nothing for a name.
std::optional<std::string> normal_address(const std::string& text);

/// Waits until `fd` is ready for `events`; false after `timeout`. Throws LoginError as soon as `cancel_fd`, the read
/// end of a pipe, reports that the other end was closed.
bool wait_or_cancel(int fd, short events, int cancel_fd, std::chrono::milliseconds timeout);

/// A non-blocking socket to the first of the numeric addresses that answers. Throws LoginError.
UniqueFd tcp_connect(const std::vector<std::string>& addresses, int port, int cancel_fd);

}  // namespace hvdrun
