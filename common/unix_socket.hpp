#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/handles.hpp"

namespace hvd::common {

/// A non-blocking stream socket. A path of more than 107 bytes is cut short. Throws std::system_error.
UniqueFd listen_at(const std::string& path);
/// Empty on failure, with errno set. `flags` are further ones for socket(2).
UniqueFd connect_to(const std::string& path, int flags = 0);
std::optional<ucred> peer_of(int socket);

/// For a few bytes on a socket that has nothing else to send. Returns whether all were sent.
bool send_with_descriptors(int socket, std::string_view bytes, std::span<const int> descriptors);
/// As recv(2), without waiting. Descriptors that came along are appended, and are close-on-exec.
ssize_t receive_with_descriptors(int socket, std::span<char> bytes, std::vector<UniqueFd>& descriptors);

}  // namespace hvd::common
