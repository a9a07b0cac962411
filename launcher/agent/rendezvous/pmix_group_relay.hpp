// Lets a client with PMIx 5, such as Open MPI 5, make groups through the server of PMIx 4.2.2, which Debian 12 has.
//
// PMIx is meant to be compatible across versions, but two messages are not. PMIx 5 expects the members of a new group
// in the server's reply, and sends them again when it ends the group. So such a client's connection passes through this
// relay, which adds the members to the one message and takes them out of the other.
#pragma once

#include <map>

#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

class PmixGroupRelay : NonMovable {
 public:
  /// By the version that a client states in its handshake, and that of the agent's library.
  static bool is_needed_for(std::string_view client_version);

  /// The client's handshake must still be unread. `on_end` is called whenever has_ended() may have become true, and
  /// must not destroy the relay.
  PmixGroupRelay(EventLoop& loop, UniqueFd client, UniqueFd server, std::size_t handshake_bytes, Callback on_end);

  /// One side has hung up, and the server has been given all that the client sent.
  bool has_ended() const { return has_hung_up_ && (to_server_.idle() || is_server_gone_); }

 private:
  struct Direction {
    std::size_t unframed_bytes = 0;  ///< What is left of the handshake.
    std::string unread;
  };
  using Translation = void (PmixGroupRelay::*)(std::uint32_t tag, std::string& message);

  void pass_on(std::string_view bytes, Direction& direction, Translation translate, FdWriter& writer);
  void translate_request(std::uint32_t tag, std::string& message);
  void translate_reply(std::uint32_t tag, std::string& message);
  void hang_up(bool is_server);
  void end_when_written();

  Callback on_end_;
  Direction requests_;
  Direction replies_;
  std::map<std::uint32_t, std::string> members_by_tag_;  ///< Packed, of the groups that are being made.
  bool has_hung_up_ = false;
  bool is_server_gone_ = false;
  FdWriter to_client_;
  FdWriter to_server_;
  FdReader from_client_;
  FdReader from_server_;
};

}  // namespace hvdrun
