// Lets a client with PMIx 5, such as Open MPI 5, make groups through the server of PMIx 4.2.2, which Debian 12 has.
//
// PMIx is meant to be compatible across versions, but two messages are not. PMIx 5 expects the members of a new group
// in the server's reply, and sends them again when it ends the group. So such a client's connection passes through this
// relay, which adds the members to the one message and takes them out of the other.
#pragma once

#include <cstddef>
#include <string_view>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// `client_version` is from the client's handshake.
bool needs_group_relay(std::string_view client_version);

/// Relays on two threads until either side closes. Returns the descriptor for the server to use. The client's handshake
/// must still be unread.
UniqueFd start_group_relay(UniqueFd client, std::size_t handshake_bytes);

}  // namespace hvdrun
